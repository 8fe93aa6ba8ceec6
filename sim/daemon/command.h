#pragma once

#include <sys/resource.h>

#include <csignal>
#include <string>
#include <vector>

#include "base/host/event_loop.h"
#include "sim/daemon/directory.h"

namespace verbshare::sim {

// What the daemon changes about its process, and a command gets back.
struct Inherited {
    mode_t umask;
    rlimit open_files;
    sigset_t blocked;
};

// Makes files readable by all, allows as many fds as it may, and holds back the signals that the
// daemon's loop reads or ignores.
Inherited prepare_process(bool runs_command);

// Runs the loop for as long as the command, which sees the directory's NICs and gets this
// process's signals. Returns its wait status.
Result<int> run_command(EventLoop& loop, const Directory& directory,
                        const std::vector<std::string>& command, const Inherited& inherited);

// Ends this process as that one ended.
[[noreturn]] void exit_like(int wait_status);

}  // namespace verbshare::sim
