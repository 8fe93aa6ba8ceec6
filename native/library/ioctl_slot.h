#pragma once

#include "base/result.h"

namespace verbshare::library {

using IoctlCall = int (*)(int fd, unsigned long request, void* argument);

// Makes libibverbs call `replacement` in place of ioctl, and first stores in `previous` what it
// called until now. Call it from one thread at a time, and never again after a success.
Result<> repoint_ioctl_slot(IoctlCall replacement, IoctlCall& previous);

}  // namespace verbshare::library
