#pragma once

#include <chrono>
#include <optional>

#include "agent/grants/grant.h"
#include "proto/state_dir.h"

namespace verbshare {

// The launcher, the library and the preload that grants mount into containers. Each build has a
// directory named after its content, which goes with its last grant.
class PodFiles {
public:
    // Copies them from bin/ and lib/ under `prefix`. The agent works on if they are not there.
    PodFiles(StateDir state, Path prefix);

    // Empty if this installation lacks them.
    const std::string& current() const { return current_; }
    const std::optional<Error>& problem() const { return problem_; }

    // These put back what is missing. An earlier build's files are replaced by this one's.
    Result<> mend_current();
    Result<> mend(const Grants& grants) const;
    void remove_unused(const Grants& grants) const;

private:
    StateDir state_;
    Path prefix_;
    std::string current_;
    std::optional<Error> problem_;
    std::chrono::steady_clock::time_point installed_ = std::chrono::steady_clock::now();
};

}  // namespace verbshare
