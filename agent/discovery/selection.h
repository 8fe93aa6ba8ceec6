#pragma once

#include <string>

#include "agent/config/config.h"
#include "agent/discovery/scan.h"

namespace verbshare {

struct Selection {
    const PoolConfig* pool = nullptr;  // points into the Config
    pb::Problem reason;                // why it has none: the key that rejected it in each pool
    // The first pool that it would have joined, if it were no NVSwitch bridge.
    const PoolConfig* passed_over = nullptr;
};

// A device joins the first pool that matches. Only an mlx5 device with a node joins any, and an
// NVSwitch bridge only one that names it.
Selection select_pool(const Config& config, const DeviceInfo& device);

// What is unwise about a pool that has these devices.
std::vector<Error> pool_warnings(const PoolConfig& pool,
                                 const std::vector<const DeviceInfo*>& devices);

}  // namespace verbshare
