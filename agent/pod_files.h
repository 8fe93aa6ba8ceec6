#pragma once

#include <chrono>
#include <optional>

#include "agent/grants/grant.h"
#include "proto/state_dir.h"

namespace verbshare {

// The launcher, the library and the preload that grants mount into containers. Each build has a
// directory named after its content, which is never rewritten and goes with its last grant.
class PodFiles {
public:
    // Copies them from bin/ and lib/ under `prefix`. The agent can work without them.
    PodFiles(StateDir state, const Path& prefix);

    // Empty if they could not be installed.
    const std::string& current() const { return current_; }
    const std::optional<std::string>& problem() const { return problem_; }

    void remove_unused(const std::vector<GrantPtr>& grants);

private:
    Result<std::string> install(const Path& prefix) const;

    StateDir state_;
    std::string current_;
    std::optional<std::string> problem_;
    std::vector<std::string> earlier_;
    std::chrono::steady_clock::time_point installed_ = std::chrono::steady_clock::now();
};

}  // namespace verbshare
