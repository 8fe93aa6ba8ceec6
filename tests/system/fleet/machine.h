#pragma once

#include <gmock/gmock.h>

#include "tests/support/checks.h"
#include "tests/support/node.h"
#include "tests/support/simulator.h"

namespace verbshare::test {

using Lines = std::vector<std::string>;

// One node of a fleet: simulated NICs, and a real agent on them.
struct Machine {
    explicit Machine(const std::string& topology, const std::string& config = "")
        : sim(Topology{topology}), node(sim.environment(), config) {}

    // What the plugin is told, as in "rdma/mlx5-td 0000:3b:00.0 8" or "... 8, 8 port_down". This
    // reads the file and does not ask the agent, so it changes only when the agent sees an event.
    Lines offers() const;
    testing::AssertionResult comes_to_offer(const Lines& expected) const;

    pb::DeviceStatus device(const std::string& address) const;
    std::string notes(const std::string& address) const;
    void restart_with(const std::string& config);
    // Runs verbshare-hello in a container that has these units.
    testing::AssertionResult moves_data(const Lines& units);

    Simulator sim;
    Node node;
};

Command holding_hello();

}  // namespace verbshare::test
