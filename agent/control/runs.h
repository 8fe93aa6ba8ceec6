#pragma once

#include "agent/grants/grant_store.h"
#include "base/host/event_loop.h"

namespace verbshare {

// The grants of `verbsharectl run`. A run lasts until it is ended, or its directory is unlocked.
class Runs {
public:
    Runs(EventLoop& loop, StateDir state, GrantStore& grants, std::function<void()> changed);

    Result<std::vector<GrantPtr>> begin(const pb::RunRequest& request,
                                        const pb::Inventory& inventory);
    // Returns the run's grants, which go once they have no holder.
    std::vector<GrantPtr> end(const std::string& name);
    // Ends the runs whose verbsharectl has died. It repeats by itself while there are runs.
    void sweep();

private:
    bool is_locked(const std::string& name) const;

    EventLoop& loop_;
    StateDir state_;
    GrantStore& grants_;
    std::function<void()> changed_;
    EventLoop::Subscription next_sweep_;
};

}  // namespace verbshare
