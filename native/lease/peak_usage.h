#pragma once

#include <atomic>

#include "native/lease/claims.h"
#include "wire/protocol.h"

// For `verbshare exec --report`: memory in which the command's processes keep their greatest need
// of each device. It is up to date at every moment, so a crash loses nothing.
//
// A process counts with the most pages that it has needed so far, until it ends. So the figure does
// not depend on whether the short peaks of several ranks happened to meet.
namespace verbshare::lease {

struct Peak {
    std::atomic<uint32_t> used;
    std::atomic<bool> refused;
};

struct DevicePeaks {
    // Past this many at once, a process is left out.
    static constexpr uint32_t kMaxProcesses = 4096;

    decltype(wire::TableHeader::address) address;
    Peak pages;
    Peak vars;
    std::atomic<uint32_t> next_process;
    // An entry counts while its process holds a lock for it on the file.
    std::array<std::atomic<uint32_t>, kMaxProcesses> pages_of_process;
};

struct PeakUsage {
    uint64_t key;
    std::array<DevicePeaks, wire::kMaxDevices> devices;
};

// Makes a PeakUsage that lasts as long as this process, and names it in the environment.
Result<PeakUsage*> share_peak_usage();

// Whether the environment names a PeakUsage.
bool peak_usage_is_wanted();

// After a request for a page or VAR, with the pages that this process now needs on the device.
// Under the ProcessLock.
void note_peak_usage(const HeldDevice& device, Kind kind, uint32_t pages, bool refused);

}  // namespace verbshare::lease
