#pragma once

#include <algorithm>
#include <thread>

#include "base/host/event_loop.h"

namespace verbshare {

// Limits a rate, and allows a burst. Spending may overdraw it.
class TokenBucket {
public:
    TokenBucket(int per_second, int burst)
        : interval_(Clock::duration(std::chrono::seconds(1)) / per_second), burst_(burst) {}

    void spend(int64_t tokens, Clock::time_point now) {
        full_at_ = std::max(full_at_, now) + tokens * interval_;
    }

    // How long until it has a token.
    Clock::duration wait(Clock::time_point now) const {
        return std::max(full_at_ - now - (burst_ - 1) * interval_, Clock::duration::zero());
    }

    void sleep_and_spend() {
        std::this_thread::sleep_for(wait(Clock::now()));
        spend(1, Clock::now());
    }

private:
    Clock::duration interval_;
    int burst_;
    Clock::time_point full_at_;
};

}  // namespace verbshare
