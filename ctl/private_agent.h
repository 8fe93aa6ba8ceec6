#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>

#include "agent/config/config.h"
#include "base/fd.h"
#include "proto/state_dir.h"

namespace verbshare::ctl {

// An agent on a temporary directory. Both go with this object, or with this process however it
// ends: a supervisor process waits for that, then ends the agent and removes the directory.
class PrivateAgent {
public:
    static Result<std::unique_ptr<PrivateAgent>> start(const Config& config);
    PrivateAgent(const PrivateAgent&) = delete;
    ~PrivateAgent();

    StateDir state() const { return {directory_ / "state"}; }
    // If the agent has ended, what it last wrote.
    std::optional<Error> failure() const;

private:
    PrivateAgent() = default;

    Path directory_;
    Fd log_;
    Fd lifeline_;  // each end reads EOF once the other's process has gone
    pid_t supervisor_ = -1;
};

}  // namespace verbshare::ctl
