#pragma once

#include <cstdint>
#include <memory>

#include "base/fd.h"
#include "sim/protocol.h"

namespace verbshare::sim {

// A client's address space, through the /proc/PID/mem that it opened itself.
class Memory {
public:
    Memory(Fd fd, const Caller& caller) : fd_(std::move(fd)), caller_(caller) {}

    // False if the range is not mapped, or the process has gone.
    bool read(uint64_t address, void* data, size_t size) const;
    bool write(uint64_t address, const void* data, size_t size) const;

    const Caller& caller() const { return caller_; }
    bool capable(int capability) const { return (caller_.capabilities >> capability & 1) != 0; }

private:
    Fd fd_;
    Caller caller_;
};

// A range that the NIC may reach, charged to its process's RLIMIT_MEMLOCK.
class Pinned {
public:
    // Refuses as ib_umem_get does.
    Pinned(std::shared_ptr<const Memory> memory, uint64_t address, uint64_t length);
    Pinned(const Pinned&) = delete;
    ~Pinned();

    uint64_t address() const { return address_; }
    uint64_t length() const { return length_; }
    bool read(uint64_t offset, void* data, size_t size) const;
    // A NIC's write to pages that their process has let go of succeeds, and nobody sees it.
    void write(uint64_t offset, const void* data, size_t size) const;

private:
    std::shared_ptr<const Memory> memory_;
    uint64_t address_;
    uint64_t length_;
    uint64_t pages_ = 0;
};

}  // namespace verbshare::sim
