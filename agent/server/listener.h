#pragma once

#include "base/host/event_loop.h"
#include "base/host/file_id.h"

namespace verbshare {

// A listening Unix socket on the event loop.
class Listener {
public:
    struct Handlers {
        // Gets each new connection, which does not block.
        std::function<void(Fd)> accepted;
        // How long to leave clients waiting in the kernel's backlog, where they cost nothing.
        std::function<Clock::duration()> holdoff = [] { return Clock::duration::zero(); };
        // Gets a listening socket that is of no more use. Clients' fds may be queued in it.
        std::function<void(Fd)> dispose = [](Fd) {};
    };

    Listener(EventLoop& loop, Path path, int type, mode_t mode, Handlers handlers)
        : loop_(loop),
          path_(std::move(path)),
          type_(type),
          mode_(mode),
          handlers_(std::move(handlers)) {}

    // Does nothing while its file is in place.
    Result<> listen();
    // Removes the socket's file, unless that is another's by now.
    void stop();

private:
    void watch();
    void accept_one();
    void hold_off(Clock::duration delay);

    EventLoop& loop_;
    Path path_;
    int type_;
    mode_t mode_;
    Handlers handlers_;
    Fd socket_;
    Result<FileId> file_ = FileId();
    EventLoop::Subscription waiting_;
};

}  // namespace verbshare
