#pragma once

#include <algorithm>
#include <climits>
#include <cstdint>
#include <ctime>

namespace verbshare::lease {

// std::chrono's clocks need the C++ runtime.
inline int64_t now_ms() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return int64_t{now.tv_sec} * 1000 + now.tv_nsec / 1000000;
}

inline int64_t ms_until(int64_t deadline) {
    return std::clamp<int64_t>(deadline - now_ms(), 0, INT_MAX);
}

// The pauses between attempts: short for an agent that restarts at once, and cheap for one that is
// away for hours.
class Backoff {
public:
    explicit Backoff(int longest_ms) : longest_ms_(longest_ms) {}
    int next_ms() { return pause_ms_ = std::min(2 * pause_ms_, longest_ms_); }

private:
    int longest_ms_;
    int pause_ms_ = 2;
};

}  // namespace verbshare::lease
