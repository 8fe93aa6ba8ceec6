#pragma once

#include <sys/socket.h>

#include <list>
#include <thread>

#include "tests/kubelet/kube_node.h"
#include "tests/support/scripted_holder.h"

namespace verbshare::test {

using testing::HasSubstr;
using testing::Not;

inline const std::string kFirstNic = "0000:00:10.0";
inline const std::string kUpgradedPool = "pools: [{resourceName: mlx5, threadDomains: 8, vars: 2}]";

// Whether the process has said `text` that many times, or comes to.
inline bool says_times(Process& process, std::string_view text, size_t times) {
    return eventually([&] {
        const std::string output = process.output();
        size_t count = 0;
        for (size_t at = output.find(text); at != std::string::npos; ++count) {
            at = output.find(text, at + 1);
        }
        return count >= times;
    });
}

// A container that has drained its NIC, and asks for a page and a VAR again and again.
class OverUser {
public:
    explicit OverUser(const Environment& container) : holder_(container) {
        holder_.does({"open"});
        while (steal() > 0) {
        }
        thread_ = std::jthread([this](const std::stop_token& stop) {
            while (!stop.stop_requested()) {
                caught_ += steal();
                ++rounds_;
            }
        });
    }

    // Since it drained the NIC, and up to a try that began after this call did.
    int caught() const {
        EXPECT_TRUE(eventually([this, before = rounds_.load()] { return rounds_ > before + 1; }));
        return caught_;
    }

private:
    int steal() { return (holder_.ask("steal-page") == "ok") + (holder_.ask("steal-var") == "ok"); }

    ScriptedHolder holder_;
    std::atomic<int> caught_ = 0;
    std::atomic<int> rounds_ = 0;
    std::jthread thread_;
};

// A node on which more daemons are started, as the pods of a rolling update are.
class UpgradedNode : public testing::Test, public KubeNode {
protected:
    UpgradedNode() : KubeNode(Off{}) {}
    ~UpgradedNode() override {
        for (const Process& daemon : agents_) {
            print_log_on_failure("next agent", &daemon);
        }
        for (const Process& daemon : plugins_) {
            print_log_on_failure("next plugin", &daemon);
        }
    }

    // The first agent, of generation 1.
    void boot_agent(Command nics = {}, const std::string& config = kUpgradedPool) {
        start_simulator({.nics = std::move(nics)});
        set_config(config);
        start_agent({"--take-over", "--generation=1"});
    }

    Command agent_command(const Path& programs = build_dir()) const {
        return {programs / "bin/verbshare-agent", "--state-dir", state().root, "--config",
                scratch() / "config.yaml"};
    }

    Process& next_agent(int generation, const Command& options = {}) {
        Command command = agent_command();
        command.push_back("--take-over");
        command.insert(command.end(), options.begin(), options.end());
        Environment variables = environment();
        variables["VERBSHARE_GENERATION"] = std::to_string(generation);
        return agents_.emplace_back(command, variables);
    }

    Process& upgrade_agent(int generation) {
        Process& next = next_agent(generation);
        if (!next.says("agent ready")) throw std::runtime_error(next.output());
        EXPECT_THAT(next.output(), HasSubstr("took over"));
        return next;
    }

    PluginProcess& next_plugin(int generation) {
        Command command = plugin_command(state(), kubelet);
        command.push_back("--take-over");
        return plugins_.emplace_back(
            command, Environment{{"VERBSHARE_GENERATION", std::to_string(generation)}});
    }

    // The process at the other end of the control socket.
    pid_t serving_agent() const {
        const auto connection = ControlClient::connect(state());
        ucred peer{};
        socklen_t size = sizeof peer;
        if (connection) getsockopt(connection->fd(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
        return peer.pid;
    }

private:
    std::list<Process> agents_;
    std::list<PluginProcess> plugins_;
};

}  // namespace verbshare::test
