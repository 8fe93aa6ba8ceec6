#pragma once

#include <climits>

#include "native/launcher/arguments.h"

namespace verbshare::launcher {

// `verbshare exec`. It stays as the command's parent and holds the lease, which would otherwise be
// drained whenever none of the command's processes had it open. Returns the exit status.
Result<int> exec(const Arguments& arguments);

// The preload that came with this program.
Result<Text<PATH_MAX>> find_preload();

}  // namespace verbshare::launcher
