#pragma once

#include "base/fd.h"
#include "proto/state_dir.h"

namespace verbshare {

// Keeps other agents out of a state directory.
class StateLock {
public:
    // Makes the directory. EBUSY if another agent runs there, unless that has sent its `locked`
    // file.
    static Result<StateLock> take(const StateDir& state, Fd locked = {});

    int fd() const { return lock_.get(); }

    // Puts back a lock file that was removed. An error means that the directory is no longer this
    // agent's, which must touch nothing in it.
    Result<> keep();

private:
    StateLock(StateDir state, Fd directory, Fd lock)
        : state_(std::move(state)), directory_(std::move(directory)), lock_(std::move(lock)) {}

    StateDir state_;
    Fd directory_;
    Fd lock_;
};

}  // namespace verbshare
