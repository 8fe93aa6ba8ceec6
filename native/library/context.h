#pragma once

#include <infiniband/verbs.h>

#include "native/lease/held_device.h"

namespace verbshare::library {

// Routes libibverbs' commands through lending, from the first success on.
Result<> start_lending();

// A new ibv_context on the lease, which borrows its pages. Close it with ibv_close_device.
Result<ibv_context*> import_context(const lease::HeldDevice& device);

// For a verb that has just failed with `code`: lending's explanation, or else the device's.
Error verb_failure(const lease::HeldDevice& device, const char* verb, int code);

}  // namespace verbshare::library
