#pragma once

#include "base/result.h"

// What the agent does to its own process before it has a thread or a device.
namespace verbshare {

// A context keeps the capabilities of the thread that made it, and its holder gets to use them:
// with CAP_NET_RAW or CAP_SYS_RAWIO, a pod could send raw packets or reach the device's own
// resources.
Result<> drop_capabilities();

// Each grant and each holder takes fds, and a few threads share one small heap.
void adjust_limits();

}  // namespace verbshare
