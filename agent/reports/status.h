#pragma once

#include "agent/reports/inventory.h"

namespace verbshare {

// The part of the status that is about pools, devices, units and leases.
pb::Status describe_node(const Config& config, const std::vector<Account>& accounts);

}  // namespace verbshare
