// Field access for the command layouts in the kernel's mlx5_ifc.h, which
// describes each big-endian message as a struct with one byte per bit.
#pragma once

#include <endian.h>
#include <stddef.h>
#include <stdint.h>

typedef uint8_t u8;
#define BIT(n) (1U << (n))
#define BIT_ULL(n) (1ULL << (n))
#define DECLARE_FLEX_ARRAY(type, name) type name[0]
#include <mlx5_ifc.h>

#define LAYOUT(type) struct mlx5_ifc_##type##_bits
#define BYTES(type) (sizeof(LAYOUT(type)) / 8)
#define OFFSET(type, field) offsetof(LAYOUT(type), field)
#define WIDTH(type, field) sizeof(((LAYOUT(type)*)0)->field)
#define AT(type, buffer, field) ((buffer) + OFFSET(type, field) / 8)
#define GET(type, buffer, field) get_bits(buffer, OFFSET(type, field), WIDTH(type, field))
#define SET(type, buffer, field, value) \
    set_bits(buffer, OFFSET(type, field), WIDTH(type, field), value)

static inline uint64_t get_bits(const uint8_t* buffer, size_t offset, size_t width) {
    uint64_t value = 0;
    for (size_t bit = offset; bit < offset + width; bit++)
        value = value << 1 | (buffer[bit / 8] >> (7 - bit % 8) & 1);
    return value;
}

static inline void set_bits(uint8_t* buffer, size_t offset, size_t width, uint64_t value) {
    for (size_t bit = offset + width; bit-- > offset; value >>= 1) {
        uint8_t mask = 0x80 >> bit % 8;
        buffer[bit / 8] = value & 1 ? buffer[bit / 8] | mask : buffer[bit / 8] & ~mask;
    }
}

// The same for whole bytes, in structures that the header does not describe.
static inline uint64_t load(const uint8_t* at, size_t bytes) {
    return get_bits(at, 0, bytes * 8);
}

static inline void store(uint8_t* at, size_t bytes, uint64_t value) {
    set_bits(at, 0, bytes * 8, value);
}

// For a word that the guest may use at the same time.
static inline uint32_t load_shared(const uint8_t* at) {
    return be32toh(__atomic_load_n((const uint32_t*)at, __ATOMIC_ACQUIRE));
}

static inline void store_shared(uint8_t* at, uint32_t value) {
    __atomic_store_n((uint32_t*)at, htobe32(value), __ATOMIC_RELEASE);
}
