#pragma once

#include <cstdint>
#include <memory>

#include "base/fd.h"
#include "sim/model/memory.h"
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

// Lets the NIC reach a range, whose pages are charged to its process's RLIMIT_MEMLOCK until the
// last window on them goes. The window runs to the end of the last page. Refuses as ib_umem_get
// does.
model::Window pin(std::shared_ptr<const Memory> memory, uint64_t address, uint64_t length);

}  // namespace verbshare::sim
