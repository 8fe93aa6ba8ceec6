#pragma once

#include <algorithm>
#include <functional>
#include <memory>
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

    // `fetch` leads to one call of deliver().
    PacedFetch(EventLoop& loop, Clock::duration interval, std::function<void()> fetch)
        : loop_(loop), interval_(interval), fetch_(std::move(fetch)) {}

    // An asker that drops the subscription is forgotten.
    [[nodiscard]] EventLoop::Subscription ask(Receiver receiver) {
        auto kept = std::make_shared<Receiver>(std::move(receiver));
        std::erase_if(waiting_, [](const auto& asker) { return asker.expired(); });
        waiting_.push_back(kept);
        schedule();
        return kept;
    }

    void deliver(const T& value) {
        timer_.reset();
        for (const auto& asker : std::exchange(served_, {})) {
            if (const auto receiver = asker.lock()) (*receiver)(value);
        }
        schedule();
    }

private:
    static constexpr int kBurst = 4;

    void schedule() {
        if (timer_ || waiting_.empty()) return;
        const auto now = Clock::now();
        turn_ = std::max(turn_ + interval_, now - interval_ * (kBurst - 1));
        timer_ = loop_.after(turn_ - now, [this] {
            served_ = std::exchange(waiting_, {});
            fetch_();
        });
    }

    EventLoop& loop_;
    Clock::duration interval_;
    std::function<void()> fetch_;
    std::vector<std::weak_ptr<Receiver>> served_;   // by the fetch that is under way
    std::vector<std::weak_ptr<Receiver>> waiting_;  // for the next
    Clock::time_point turn_;
    EventLoop::Subscription timer_;  // kept until the fetch has delivered
};

}  // namespace verbshare::plugin
