#pragma once

#include "base/result.h"
#include "uverbs/command.h"

namespace verbshare::lease {

inline constexpr const char* kMemlockFix =
    "set memlock in the pool's config, or LimitMEMLOCK=infinity in containerd's or CRI-O's systemd "
    "unit (ulimit -l outside a container)";

// The verb behind a command that pins memory, or null.
const char* pinning_verb(ib_uverbs_ioctl_hdr& command);

// "8 MiB" or "64 KiB".
Text<31> describe_size(uint64_t bytes);

// For a failure to pin memory. If RLIMIT_MEMLOCK can be the cause, the result also names the limit
// and the setting that raises it.
Error explain_memlock(const Error& failure);

}  // namespace verbshare::lease
