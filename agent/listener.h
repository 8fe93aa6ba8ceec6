#pragma once

#include "base/host/event_loop.h"
#include "base/host/files.h"

namespace verbshare {

// A listening Unix socket on the event loop.
class Listener {
public:
    struct Handlers {
        // Gets each new connection, which does not block.
        std::function<void(Fd)> accepted;
        // How long to leave clients waiting in the kernel's backlog, where they cost nothing.
        std::function<Clock::duration()> holdoff = [] { return Clock::duration::zero(); };
    };

    Listener(EventLoop& loop, Path path, Handlers handlers)
        : loop_(loop), path_(std::move(path)), handlers_(std::move(handlers)) {}

    // Does nothing if it is listening already.
    Result<> listen(int type, mode_t mode);
    // Removes the socket's file, and gives up its fd.
    Fd stop();

private:
    void watch();
    void accept_one();
    void hold_off(Clock::duration delay);

    EventLoop& loop_;
    Path path_;
    Handlers handlers_;
    Fd socket_;
    EventLoop::Subscription waiting_;
};

}  // namespace verbshare
