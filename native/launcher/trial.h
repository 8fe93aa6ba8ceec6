#pragma once

#include <verbshare.h>

#include "native/launcher/ports.h"

// What doctor tries on a device.
namespace verbshare::launcher {

inline constexpr size_t kTrialBytes = 2048;

// Makes a QP that is connected to itself through `port`, writes kTrialBytes, and compares them.
Result<> try_rdma_write(const verbshare_device& device, const Port& port);

// Whether this process may register more than its memlock limit. Having CAP_IPC_LOCK does not prove
// that: in a user namespace it does not count.
bool pins_past_limit(const verbshare_device& device);

}  // namespace verbshare::launcher
