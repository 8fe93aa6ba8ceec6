#pragma once

#include <vector>

#include "base/result.h"
#include "proto/control.pb.h"

namespace verbshare {

// Chooses the units of a run, placed as a pod's are: a grant for each kind that is asked for, in
// the first pool that has room. The inventory lists other runs' units as Unhealthy.
Result<std::vector<pb::GrantRecord>> plan_run(const pb::Inventory& inventory,
                                              const pb::RunRequest& request);

}  // namespace verbshare
