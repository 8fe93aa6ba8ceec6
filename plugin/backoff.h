#pragma once

#include <algorithm>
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

}  // namespace verbshare::plugin
