#pragma once

#include "sim/nic/device.h"

namespace verbshare::sim {

// Whether any QP could have work, so that the doorbells must be watched.
bool has_active_qps(const Fabric& fabric);

// Runs some of the work that was posted, in order for each QP. True if there was any.
bool run_queues(const Fabric& fabric);

}  // namespace verbshare::sim
