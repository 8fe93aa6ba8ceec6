#pragma once

#include "base/result.h"

namespace verbshare::launcher {

// `verbshare info`. It takes no page, so the use that it shows is that of other processes.
Result<> print_info(bool as_json);

}  // namespace verbshare::launcher
