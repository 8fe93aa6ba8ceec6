#pragma once

#include "base/result.h"
#include "native/lease/lending.h"

namespace verbshare::library {

using lease::IoctlCall;

// Makes libibverbs call `replacement` in place of ioctl, and first stores in `previous` what it
// called until now. Call it from one thread at a time, and never again after a success.
Result<> repoint_ioctl_slot(IoctlCall replacement, IoctlCall& previous);

}  // namespace verbshare::library
