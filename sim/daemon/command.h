#pragma once

#include <sys/resource.h>

#include <string>
#include <vector>

#include "base/child.h"
#include "base/host/event_loop.h"
#include "sim/daemon/directory.h"

namespace verbshare::sim {

// What the daemon changes about its process, and a command gets back.
struct Inherited {
    mode_t umask;
    rlimit open_files;
};

// Makes files readable by all, allows as many fds as it may, and holds back SIGPIPE.
Inherited prepare_process();

// Runs the loop for as long as the command, which sees the directory's NICs and gets this
// process's signals. Returns its wait status.
Result<int> run_command(Child& child, EventLoop& loop, const Directory& directory,
                        const std::vector<std::string>& command, const Inherited& inherited);

}  // namespace verbshare::sim
