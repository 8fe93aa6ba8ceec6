#pragma once

#include "agent/leases/contents.h"
#include "base/host/event_loop.h"
#include "uverbs/sweeper.h"

namespace verbshare {

// An open lease's owners file (wire/owners.h), and the agent's sweeps by it.
class LeaseOwners {
public:
    // Null until a holder that keeps records has come.
    const std::shared_ptr<Fd>& file() const { return file_; }
    bool has_unrecorded_holder() const { return has_unrecorded_holder_; }
    // For each open. 0.1.0's library keeps no records, which the sweeps must know.
    Result<> admit(bool keeps_records);
    // Before that, where the device has no BlueFlame: tells holders that the pages are non-cached.
    Result<> fix_as_non_cached(size_t pages);
    // For each hand-back, with its checked file or -1. The first file stays. Another exists only if
    // 0.1.0's library was quicker to hand back, and is left to its own holders.
    Result<> take_back(int file);

    Clock::time_point next_sweep() const { return file_ ? next_sweep_ : Clock::time_point::max(); }
    // Destroys the objects of processes that have ended, for 10 ms at most.
    void sweep(const Contents& contents, const std::function<bool()>& interrupt);

private:
    std::shared_ptr<Fd> file_;
    bool has_unrecorded_holder_ = false;
    std::unique_ptr<uverbs::Sweeper> unfinished_;
    Clock::time_point next_sweep_;
};

}  // namespace verbshare
