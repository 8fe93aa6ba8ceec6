#pragma once

#include <cstdint>
#include <ctime>

namespace verbshare {

// The CPU time that this thread has used. A budget of it is not cut short by a busy machine.
inline int64_t thread_cpu_ns() {
    timespec now{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * int64_t{1'000'000'000} + now.tv_nsec;
}

}  // namespace verbshare
