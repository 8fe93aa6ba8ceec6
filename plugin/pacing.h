#pragma once

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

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

// Fetches a value for many askers at a bounded rate: one fetch at a time, and after a short burst
// one for each `interval`. An asker's value was fetched after it asked.
template <typename T>
class PacedFetch {
public:
    using Receiver = std::function<void(const T&)>;
    using Fetch = std::function<void(Receiver)>;

    PacedFetch(EventLoop& loop, Clock::duration interval, Fetch fetch)
        : loop_(loop), interval_(interval), fetch_(std::move(fetch)) {}

    void ask(Receiver receiver) {
        waiting_.push_back(std::move(receiver));
        schedule();
    }

private:
    static constexpr int kBurst = 4;

    void schedule() {
        if (busy_ || waiting_.empty()) return;
        busy_ = true;
        const auto now = Clock::now();
        turn_ = std::max(turn_ + interval_, now - interval_ * (kBurst - 1));
        timer_ = loop_.after(turn_ - now, [this] {
            fetch_([this, receivers = std::exchange(waiting_, {})](const T& value) {
                busy_ = false;
                for (const Receiver& receiver : receivers) {
                    receiver(value);
                }
                schedule();
            });
        });
    }

    EventLoop& loop_;
    Clock::duration interval_;
    Fetch fetch_;
    std::vector<Receiver> waiting_;
    bool busy_ = false;
    Clock::time_point turn_;
    EventLoop::Subscription timer_;
};

}  // namespace verbshare::plugin
