#pragma once

#include <sys/inotify.h>

#include <string>
#include <vector>

#include "base/fd.h"
#include "base/host/files.h"

namespace verbshare {

// Tells of changes in directories. Wait for fd() to be readable, then call take_events().
class Inotify {
public:
    struct Event {
        int watch;      // as add() returned it
        uint32_t mask;  // with IN_Q_OVERFLOW, events were lost: look at everything again
        std::string name;
    };

    static Result<Inotify> create();

    Result<int> add(const Path& path, uint32_t mask);
    // Never blocks.
    std::vector<Event> take_events();
    int fd() const { return fd_.get(); }

private:
    explicit Inotify(Fd fd) : fd_(std::move(fd)) {}

    Fd fd_;
};

}  // namespace verbshare
