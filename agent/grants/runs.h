#pragma once

#include "agent/grants/grant_store.h"

namespace verbshare {

// Chooses the units of a run, placed as a pod's are: a grant for each kind that is asked for, in
// the first pool that has room. The inventory lists other runs' units as Unhealthy.
Result<std::vector<pb::GrantRecord>> plan_run(const pb::Inventory& inventory,
                                              const pb::RunRequest& request);

// The source of the grants of `verbsharectl run`. A run is over when it says so, or when the lock
// on its directory goes, which also tells a later agent of one that was killed meanwhile.
class Runs {
public:
    // Removes the empty directories that killed runs have left.
    Runs(StateDir state, GrantStore& grants);

    Result<Grants> begin(const pb::RunRequest& request, const pb::Inventory& inventory);
    // Returns the run's grants.
    Grants end(const std::string& name);
    void end_unlocked();

private:
    bool is_locked(const std::string& name);

    StateDir state_;
    GrantStore& grants_;
    // Kept open, so that a run outlasts the removal of its directory.
    std::map<std::string, Fd> directories_;
};

}  // namespace verbshare
