#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace verbshare::sim {

using Bytes = std::vector<uint8_t>;

// A big-endian field of a firmware structure, in bits, as in Linux's mlx5_ifc.h.
struct Field {
    size_t offset;
    size_t width;
};

// Bits past the end read as zero.
inline uint64_t get(std::span<const uint8_t> bytes, Field field) {
    uint64_t value = 0;
    for (size_t bit = field.offset; bit < field.offset + field.width; ++bit) {
        value = value << 1 | (bit / 8 < bytes.size() ? bytes[bit / 8] >> (7 - bit % 8) & 1 : 0);
    }
    return value;
}

// Bits past the end are dropped.
inline void set(std::span<uint8_t> bytes, Field field, uint64_t value) {
    for (size_t bit = field.offset + field.width; bit-- > field.offset; value >>= 1) {
        if (bit / 8 >= bytes.size()) continue;
        const uint8_t mask = 0x80 >> bit % 8;
        bytes[bit / 8] = (value & 1) != 0 ? bytes[bit / 8] | mask : bytes[bit / 8] & ~mask;
    }
}

}  // namespace verbshare::sim
