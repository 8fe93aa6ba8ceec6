#pragma once

#include <algorithm>
#include <thread>
#include <utility>

#include "base/host/event_loop.h"

namespace verbshare::plugin {

// The pauses between attempts to reach a peer. The first are short, because inotify shows a socket
// a moment before it accepts connections.
class Backoff {
public:
    Clock::duration next() { return std::exchange(pause_, std::min(pause_ * 2, kLongest)); }
    void reset() { pause_ = kShortest; }

private:
    static constexpr Clock::duration kShortest = std::chrono::milliseconds(1);
    static constexpr Clock::duration kLongest = std::chrono::seconds(5);

    Clock::duration pause_ = kShortest;
};

// After a short burst, allows one turn for each interval.
class RateLimit {
public:
    explicit RateLimit(Clock::duration interval) : interval_(interval) {}

    void wait_for_turn() {
        turn_ = std::max(turn_ + interval_, Clock::now() - interval_ * (kBurst - 1));
        std::this_thread::sleep_until(turn_);
    }

private:
    static constexpr int kBurst = 4;

    const Clock::duration interval_;
    Clock::time_point turn_;
};

}  // namespace verbshare::plugin
