#pragma once

#include "base/result.h"

namespace verbshare::launcher {

// The kernel discards a signal that a container's first process neither handles nor blocks. After
// this, one that asks it to end does so, until run_child takes over.
void end_on_signals_as_first_process();

// Runs a command, passes this process's signals on to it, and returns its wait status. The command
// is killed if this process is. One that cannot be run ends with 127 or 126, as in a shell.
Result<int> run_child(char* const* command);

// Ends this process by the signal that ended the child, if one did. Otherwise returns its status.
int end_like(int wait_status);

}  // namespace verbshare::launcher
