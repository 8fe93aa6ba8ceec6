#pragma once

#include <string>

#include "agent/config/config.h"
#include "agent/discovery/device.h"

namespace verbshare {

struct Selection {
    const PoolConfig* pool = nullptr;  // points into the Config
    pb::Problem reason;                // why it has none: the key that rejected it in each pool
};

// A device joins the first pool that matches. Only an mlx5 device with a node joins any.
Selection select_pool(const Config& config, const DeviceInfo& device);

}  // namespace verbshare
