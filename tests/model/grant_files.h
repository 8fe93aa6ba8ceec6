#pragma once

#include "agent/grants/grant_book.h"
#include "proto/state_dir.h"

namespace verbshare::test {

// Writes a grant as Allocate does, and returns its directory. The resource is rdma/mlx5-td or
// rdma/mlx5-var, after the first unit.
Path write_grant(const StateDir& state, const std::vector<std::string>& units, WallTime allocated);

// A holder's own description of a grant's record.
Result<Fd> open_record(const Path& grant);

std::vector<Share> shares_of(const std::vector<std::string>& units);

}  // namespace verbshare::test
