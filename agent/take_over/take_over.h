#pragma once

#include "agent/state/state_lock.h"
#include "agent/take_over/books.h"
#include "proto/take_over.h"

namespace verbshare {

// What an agent begins with.
struct Inheritance {
    StateLock lock;
    std::vector<std::shared_ptr<ReceivedBook>> books;  // none unless it has taken over
    Fd announcement;                                   // see announce_agent()
};

// Takes the state directory. If another agent has it, that is an error without --take-over.
// With it, this returns once that agent has handed over or ended, and SIGTERM meanwhile ends the
// process. It fails, and leaves that agent serving, if it cannot reach a device that has a stock.
Result<Inheritance> take_over(const StateDir& state, const TakeOverOptions& options,
                              const Path& sysfs, const Path& device_dir);

}  // namespace verbshare
