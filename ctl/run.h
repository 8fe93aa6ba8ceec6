#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "proto/state_dir.h"

namespace verbshare::ctl {

struct RunOptions {
    uint32_t td_units = 0;
    uint32_t var_units = 0;
    bool bundle = false;
    std::string pool;  // empty for the first that has room
    std::vector<std::string> command;
};

// Runs a command with grants of its own, and ends as the command did.
int run_with_grants(const StateDir& state, const RunOptions& options);

}  // namespace verbshare::ctl
