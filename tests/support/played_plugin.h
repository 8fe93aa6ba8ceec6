#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "plugin/allocation/grant_tracker.h"

namespace verbshare::test {

// The plugin's part in a grant's life, by the plugin's own rules but with no kubelet or process.
class PlayedPlugin {
public:
    using Units = std::vector<std::string>;  // device IDs

    explicit PlayedPlugin(StateDir state) : state_(std::move(state)) { restart(); }

    // Writes a grant as Allocate does, and returns its directory.
    Path allocate(pb::GrantRecord record);
    // The names that PreStartContainer gives the agent. `linked` are the container's other units.
    Result<std::vector<std::string>> start(const Units& units, const Units& linked);
    // What it tells the agent after PodResources has listed these pods, by name.
    pb::UseRequest list(const std::map<std::string, Units>& containers);

    void restart();
    void pass(Clock::duration time) { now_ += time; }

private:
    plugin::Owner owner_of(const Units& units);

    StateDir state_;
    std::unique_ptr<plugin::GrantTracker> tracker_;
    std::map<std::string, std::string> resource_of_unit_;
    Clock::time_point now_ = Clock::now();
};

// Writes a grant as it is, and tells nobody.
Path write_grant(const StateDir& state, const pb::GrantRecord& record);

}  // namespace verbshare::test
