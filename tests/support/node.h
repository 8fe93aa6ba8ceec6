#pragma once

#include <gmock/gmock.h>

#include <memory>
#include <string>

#include "proto/control_channel.h"
#include "tests/support/checks.h"
#include "tests/support/process.h"
#include "tests/support/simulator.h"
#include "tests/support/system_faults.h"
#include "tests/support/temp_dir.h"

namespace verbshare::test {

class PlayedPlugin;

using Lines = std::vector<std::string>;

struct NodeSpec {
    Command nics;          // options of `verbshare-sim serve`
    std::string topology;  // or the text of its topology file
    std::string config;    // the agent's YAML, or empty for the defaults
};

// The node of every test that runs real processes: NICs, and an agent on a state directory of its
// own. The test plays the plugin, unless it uses KubeNode (tests/kubelet/kube_node.h). A test that
// fails gets the agent's log printed.
class Node {
public:
    struct Off {};

    // On a simulator of its own. Waits until the agent is ready.
    explicit Node(const NodeSpec& spec = {}) { boot(spec); }
    // On NICs that exist already: another node's, or with {} those that this process sees.
    Node(Environment nics, const std::string& config);
    // Starts nothing.
    explicit Node(Off) {}
    ~Node();

    // The steps of the first constructor, for a test that acts between them.
    void start_simulator(const NodeSpec& spec = {});
    // Takes effect at the next start.
    void set_config(const std::string& config);
    // Kills any earlier agent, and waits until the new one is ready.
    void start_agent(const Command& options = {});
    void restart_with(const std::string& config);
    // What goes wrong for agents that start after the first call. The test needs the program
    // `system-faults`.
    SystemFaults& agent_faults();

    const TempDir& scratch() const { return scratch_; }
    const StateDir& state() const { return state_; }
    // What a process needs to see the NICs.
    const Environment& environment() const { return environment_; }
    Simulator& sim() const { return *simulator_; }
    Process& agent() const { return *agent_; }

    Result<pb::Reply> call(const pb::Request& request) const;
    pb::Status status() const;
    pb::DeviceStatus device(const std::string& address) const;
    // The device's notes, one to a line.
    std::string notes(const std::string& address) const;
    // The node's problems, as sentences.
    std::vector<std::string> problems() const;
    // Whether no lease is left and every stock is full.
    bool at_rest() const;

    // These read the file that the plugin reads, and do not ask the agent.
    pb::Inventory inventory() const;
    // As in "rdma/mlx5-td 0000:3b:00.0 8", or with 8 unhealthy "... 8, 8 port_down".
    Lines offers() const;
    testing::AssertionResult comes_to_offer(const Lines& expected) const;

    // The IDs of `count` units of the first device that has that kind.
    std::vector<std::string> units(pb::UnitKind kind, uint32_t first, uint32_t count) const;
    // Writes a grant as Allocate does, and returns its directory.
    Path allocate(const std::vector<std::string>& units);
    // As PreStartContainer does.
    Result<> start(const std::vector<std::string>& units,
                   const std::vector<std::string>& linked = {}, uint32_t timeout_ms = 25000) const;
    // As a list from PodResources does. The key is a pod's name; its namespace is shop, and its
    // container main.
    void list_owners(const std::map<std::string, std::vector<std::string>>& units_by_pod) const;
    // The environment of a container that has these grants.
    Environment container(const std::vector<Path>& grants);
    // Allocates and starts units that no earlier call took, and returns the container's
    // environment.
    Environment new_container(uint32_t td_units, uint32_t var_units = 0);
    // Gives their units out again, as the kubelet does once their pods have ended.
    void forget_containers() { next_unit_ = {}; }
    // Runs verbshare-hello in a new container that has these units.
    testing::AssertionResult moves_data(const std::vector<std::string>& units);

protected:
    void boot(const NodeSpec& spec);
    static void print_log_on_failure(const char* name, const Process* daemon);

private:
    PlayedPlugin& played_plugin() const;

    TempDir scratch_;
    StateDir state_{scratch_ / "state"};
    std::unique_ptr<Simulator> simulator_;
    Environment environment_;
    std::unique_ptr<Process> agent_;
    std::array<uint32_t, 2> next_unit_{};
    mutable std::shared_ptr<PlayedPlugin> played_plugin_;
    std::shared_ptr<SystemFaults> agent_faults_;
};

// Says "holding", and moves data until SIGTERM.
Command holding_hello();

}  // namespace verbshare::test
