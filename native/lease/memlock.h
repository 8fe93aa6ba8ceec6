#pragma once

#include "base/result.h"

namespace verbshare::lease {

// For a failure to pin memory. If RLIMIT_MEMLOCK can be the cause, the result also names the limit
// and the setting that raises it.
Error explain_memlock(const Error& failure);

}  // namespace verbshare::lease
