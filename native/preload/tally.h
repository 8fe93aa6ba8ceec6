#pragma once

#include <atomic>

#include "native/lease/claims.h"
#include "wire/protocol.h"

// For `verbshare exec --report`: memory in which the command's processes keep the container's
// greatest use of each device. It is up to date at every moment, so a crash loses nothing.
namespace verbshare {

struct Peak {
    std::atomic<uint32_t> used;
    std::atomic<bool> refused;
};

struct DeviceTally {
    decltype(wire::TableHeader::address) address;
    Peak pages;
    Peak vars;
};

struct Tally {
    uint64_t key;
    std::array<DeviceTally, wire::kMaxDevices> devices;
};

// Makes a tally that lasts as long as this process, and names it in the environment.
Result<Tally*> share_tally();

// After a request on `fd` for a page or VAR. It does nothing unless the environment names a tally.
void add_to_tally(int fd, lease::Kind kind, bool refused);

}  // namespace verbshare
