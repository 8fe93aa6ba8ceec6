#pragma once

#include <memory>
#include <string>

#include "proto/control_channel.h"
#include "tests/support/process.h"
#include "tests/support/temp_dir.h"

namespace verbshare::test {

// A real agent on a state directory of its own, and what a test needs to play the plugin. The NICs
// are those of `environment`: a Simulator's, or else whichever this process sees.
class Node {
public:
    // `config` is YAML, or empty for the defaults. Waits until the agent is ready.
    explicit Node(Environment environment = {}, const std::string& config = "");

    const StateDir& state() const { return state_; }
    const Environment& environment() const { return environment_; }
    Process& agent() { return *agent_; }
    void start_agent();
    // Takes effect at the next start.
    void set_config(const std::string& config);

    Result<pb::Reply> call(const pb::Request& request) const;
    pb::Status status() const;
    pb::Inventory inventory() const;
    // Whether no lease is left and every stock is full.
    bool at_rest() const;

    // The IDs of `count` units of the first device that has that kind.
    std::vector<std::string> units(pb::UnitKind kind, uint32_t first, uint32_t count) const;
    // Writes a grant as Allocate does, and returns its directory.
    Path allocate(const std::vector<std::string>& units);
    // As PreStartContainer does.
    Result<> start(const std::vector<std::string>& units,
                   const std::vector<std::string>& linked = {}, uint32_t timeout_ms = 25000) const;
    // The environment of a container that has these grants.
    Environment container(const std::vector<Path>& grants);
    // Allocates and starts units that no earlier call took, and returns the container's
    // environment.
    Environment new_container(uint32_t td_units, uint32_t var_units = 0);

private:
    TempDir directory_;
    StateDir state_;
    Environment environment_;
    std::unique_ptr<Process> agent_;
    std::array<uint32_t, 2> next_unit_{};
    int64_t last_allocation_ = 0;
};

}  // namespace verbshare::test
