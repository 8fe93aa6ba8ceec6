#include "agent/state/state_lock.h"

#include <sys/file.h>

#include "base/host/file_id.h"

namespace verbshare {
namespace {

Result<Fd> lock_file(const StateDir& state) {
    auto lock = open_file(state.lock().c_str(), O_RDWR | O_CREAT, 0600);
    if (!lock || flock(lock->get(), LOCK_EX | LOCK_NB) == 0) return lock;
    if (errno != EWOULDBLOCK) return fail_errno("cannot lock ", state.lock());
    return fail(EBUSY, "another agent is running on ", state.root)
        .with_fix("stop it, or pass --take-over or another --state-dir");
}

}  // namespace

Result<StateLock> StateLock::take(const StateDir& state, Fd locked) {
    if (auto made = locked ? Result<>() : state.create(); !made) return made.error();
    auto directory = open_file(state.root.c_str(), O_RDONLY | O_DIRECTORY);
    if (!directory) return directory.error();
    auto lock = locked ? std::move(locked) : lock_file(state);
    if (!lock) return lock.error();
    return StateLock(state, std::move(*directory), std::move(*lock));
}

Result<> StateLock::keep() {
    if (!is_same_file(directory_, state_.root)) {
        return fail(ESTALE, state_.root, " was removed or replaced")
            .with_fix("start the agent again, and recreate the pods that had units");
    }
    if (is_same_file(lock_, state_.lock())) return {};
    auto lock = lock_file(state_);
    if (lock.code() == EBUSY) return lock.error();
    // No other agent can start on a directory where the file cannot be made.
    if (lock) lock_ = std::move(*lock);
    return {};
}

}  // namespace verbshare
