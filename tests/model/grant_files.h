#pragma once

#include "agent/grants/grant.h"
#include "tests/support/played_plugin.h"

namespace verbshare::test {

// The resource is rdma/mlx5-td or rdma/mlx5-var, after the first unit.
pb::GrantRecord record_of(const std::vector<std::string>& units);

}  // namespace verbshare::test
