#pragma once

#include "agent/grants/grant_book.h"
#include "agent/pods/pod_server.h"
#include "agent/reports/inventory.h"

namespace verbshare {

// The part of the status that is about pools, devices, units and leases.
pb::Status describe_node(const Config& config, const std::vector<Account>& accounts,
                         const GrantBook& grants, const PodServer& pods);

// Enough of a grant's name to find its directory. The whole name of a run is a secret.
std::string short_name(const Grant& grant);

}  // namespace verbshare
