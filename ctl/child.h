#pragma once

#include <string>
#include <vector>

#include "base/result.h"

namespace verbshare::ctl {

// Replaces this process. If it cannot, says why and exits as a shell would: 127 or 126.
[[noreturn]] void exec(const std::vector<std::string>& command);

// Runs `command` to its end, and returns its wait status. Signals that are sent to this process go
// to it instead, and it is killed if this process is.
Result<int> run_child(const std::vector<std::string>& command);

// Dies of the signal that ended a child, so that a shell sees no difference, or else returns the
// status to exit with.
int end_like(int wait_status);

}  // namespace verbshare::ctl
