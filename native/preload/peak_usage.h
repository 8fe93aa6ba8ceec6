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

struct DevicePeaks {
    decltype(wire::TableHeader::address) address;
    Peak pages;
    Peak vars;
};

struct PeakUsage {
    uint64_t key;
    std::array<DevicePeaks, wire::kMaxDevices> devices;
};

// Makes a PeakUsage that lasts as long as this process, and names it in the environment.
Result<PeakUsage*> share_peak_usage();

// After a request on `fd` for a page or VAR. It does nothing unless the environment names a
// PeakUsage.
void note_peak_usage(int fd, lease::Kind kind, bool refused);

}  // namespace verbshare
