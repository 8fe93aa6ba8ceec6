#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace verbshare::sim {

using Bytes = std::vector<uint8_t>;
using View = std::span<const uint8_t>;

// A big-endian field of a firmware structure, in bits, as in Linux's mlx5_ifc.h.
struct Field {
    size_t offset;
    size_t width;

    // A field of the structure that lies in this one.
    constexpr Field operator[](Field inner) const { return {offset + inner.offset, inner.width}; }
};

constexpr Field bytes_at(size_t offset, size_t count) {
    return {8 * offset, 8 * count};
}

// Bits past the end read as zero.
inline uint64_t get(View bytes, Field field) {
    uint64_t value = 0;
    for (size_t bit = field.offset; bit < field.offset + field.width; ++bit) {
        value = value << 1 | (bit / 8 < bytes.size() ? bytes[bit / 8] >> (7 - bit % 8) & 1 : 0);
    }
    return value;
}

inline bool is_set(View bytes, Field field) {
    return get(bytes, field) != 0;
}

// Bits past the end are dropped.
inline void set(std::span<uint8_t> bytes, Field field, uint64_t value) {
    for (size_t bit = field.offset + field.width; bit-- > field.offset; value >>= 1) {
        if (bit / 8 >= bytes.size()) continue;
        const uint8_t mask = 0x80 >> bit % 8;
        bytes[bit / 8] = (value & 1) != 0 ? bytes[bit / 8] | mask : bytes[bit / 8] & ~mask;
    }
}

// For fields of whole bytes that are wider than a number.
inline Bytes get_bytes(View bytes, Field field) {
    Bytes value(field.width / 8);
    for (size_t i = 0; i < value.size(); ++i) {
        value[i] = get(bytes, field[bytes_at(i, 1)]);
    }
    return value;
}

inline void set_bytes(std::span<uint8_t> bytes, Field field, View value) {
    for (size_t i = 0; i < value.size(); ++i) {
        set(bytes, field[bytes_at(i, 1)], value[i]);
    }
}

// For a field of any width.
inline void copy_field(View from, std::span<uint8_t> to, Field field) {
    for (size_t bit = 0; bit < field.width; ++bit) {
        set(to, field[{bit, 1}], get(from, field[{bit, 1}]));
    }
}

// What follows the first `count` bytes, if anything does.
inline View after(View bytes, size_t count) {
    return count < bytes.size() ? bytes.subspan(count) : View();
}

}  // namespace verbshare::sim
