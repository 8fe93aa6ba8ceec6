#pragma once

#include <memory>

#include "proto/control.pb.h"
#include "tests/kubelet/plugin_process.h"
#include "tests/kubelet/pods.h"
#include "tests/support/simulator.h"

// What is measured, each with a kubelet of its own.
namespace verbshare::bench {

inline const std::string kTd = "rdma/mlx5-td";
inline const std::string kVar = "rdma/mlx5-var";

class Subject {
public:
    virtual ~Subject() = default;

    virtual std::vector<pid_t> processes() const = 0;
    // Replaces the plugin, and waits for its list. Returns the time of its exec.
    virtual Clock::time_point start_plugin() = 0;

    test::TempDir directory;
    test::Kubelet kubelet{directory.path()};

protected:
    Clock::time_point exec_plugin(const test::Command& command);

    std::unique_ptr<test::Process> plugin_;
};

// null-plugin, with `units` IDs of kTd.
class Floor final : public Subject {
public:
    explicit Floor(int units) : units_(units) {}

    std::vector<pid_t> processes() const override { return {plugin_->pid()}; }
    Clock::time_point start_plugin() override;

private:
    int units_;
};

// The agent and the plugin on simulated NICs. The agent is started at once.
class Daemons final : public Subject {
public:
    // Eight of each NIC's units are VAR units.
    Daemons(int nics, int units);

    std::vector<pid_t> processes() const override { return {plugin_->pid(), agent_->pid()}; }
    Clock::time_point start_plugin() override;
    // Replaces the agent, and waits until it is ready and has every lease back. Returns the time of
    // its exec.
    Clock::time_point start_agent();

    // A pod of one container with two TD units.
    test::Container admit();
    // The environment of a process in it.
    test::Environment inside(const test::Container& container) const;
    // Starts a process that opens the lease and holds it. Returns the microseconds of its open.
    double hold(const test::Container& container);
    // Ends the last holder and its pod, and waits until the lease is drained.
    void release_last();
    // Runs pods until there are `count`.
    void fill(size_t count);
    void scrape() const;

    const test::Simulator& simulator() const { return simulator_; }
    test::Process& agent() { return *agent_; }

    test::Pods pods{kubelet};

private:
    size_t open_leases() const;
    Result<pb::Status> status() const;

    test::Simulator simulator_;
    StateDir state_{directory / "state"};
    std::unique_ptr<test::Process> agent_;
    std::optional<test::MetricsClient> metrics_;
    std::vector<std::unique_ptr<test::Process>> holders_;
    size_t admitted_ = 0;
};

}  // namespace verbshare::bench
