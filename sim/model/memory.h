#pragma once

#include <memory>
#include <optional>

#include "sim/model/bits.h"

namespace verbshare::sim::model {

inline constexpr uint64_t kPageSize = 4096;

// An address space that the NIC can reach: a guest's RAM, or a range of a process.
class Memory {
public:
    virtual ~Memory() = default;

    // False if nothing is there any more.
    virtual bool read(uint64_t address, std::span<uint8_t> data) const = 0;
    // A NIC's write to pages that their owner has let go of succeeds, and nobody sees it.
    virtual void write(uint64_t address, View data) const = 0;
};

// A range of a Memory, outside of which nothing is read or written.
struct Window {
    bool holds(uint64_t offset, uint64_t count) const {
        return memory && offset <= size && count <= size - offset;
    }
    // Empty if `offset` is beyond the end.
    Window from(uint64_t offset) const;
    bool read(uint64_t offset, std::span<uint8_t> data) const;
    bool write(uint64_t offset, View data) const;

    // For doorbell records, which are two big-endian counters.
    std::optional<uint32_t> read_counter(size_t index) const;
    void write_counter(size_t index, uint32_t value) const;

    std::shared_ptr<const Memory> memory;
    uint64_t start = 0;
    uint64_t size = 0;
};

// The pages of `physical` that a command lists, as one range.
Window join_pages(const Window& physical, View list, uint64_t page_size);

}  // namespace verbshare::sim::model
