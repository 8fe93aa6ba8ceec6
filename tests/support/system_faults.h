#pragma once

#include <atomic>
#include <cstdint>

namespace verbshare::test {

// What goes wrong in a process that preloads libsystem-faults.so. It lies in the file that the
// variable names, which the test has mapped too.
struct SystemFaults {
    static constexpr const char* kVariable = "VERBSHARE_TEST_FAULTS";

    std::atomic<int64_t> clock_step_seconds;  // of the wall clock
    std::atomic<int> thread_limit;            // as pids.max is; 0 for none
    std::atomic<int> threads_to_refuse;       // whatever the limit
    std::atomic<bool> locks_unreadable;       // F_OFD_GETLK fails
};

}  // namespace verbshare::test
