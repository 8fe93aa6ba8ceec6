#pragma once

#include "tests/support/node.h"
#include "tests/support/simulator.h"
#include "tests/system/plugin/plugin_alone.h"

namespace verbshare::test {

inline const std::string kSmallPool = "pools: [{resourceName: mlx5, threadDomains: 8, vars: 2}]";

// The whole node: simulated NICs, the agent, the plugin and a kubelet.
class WithAgent : public testing::Test {
protected:
    void boot(const Command& nics = {}, const std::string& config = kSmallPool,
              const Command& plugin_options = {}) {
        if (!sim) sim = std::make_unique<Simulator>(nics);
        node = std::make_unique<Node>(sim->environment(), config);
        start_plugin(plugin_options);
    }

    void start_plugin(const Command& options = {}) {
        plugin.reset();
        Command command = plugin_command(node->state(), kubelet);
        command.insert(command.end(), options.begin(), options.end());
        plugin = std::make_unique<PluginProcess>(command);
        const pb::Inventory inventory = node->inventory();
        ASSERT_TRUE(eventually([&] { return plugin->get("/readyz").status == 200; }));
        for (const pb::Resource& resource : inventory.resources()) {
            must(kubelet.await(resource.name()));
        }
    }

    void TearDown() override {
        if (HasFailure() && plugin) std::cerr << plugin->output() << node->agent().output();
    }

    Container admit(const std::string& pod, int td_units, int var_units = 0) {
        Container container{.limits = {{kTd, td_units}}};
        if (var_units > 0) container.limits.emplace_back(kVar, var_units);
        return must(pods.admit({pod, {container}})).containers[0];
    }

    Environment inside(const Container& container) {
        Environment environment = enter(container, directory / random_name());
        environment.merge(sim->environment());
        return environment;
    }

    // What verbshare-hello says in the container, where it must succeed.
    std::string hello(const Container& container) {
        const Outcome outcome = run({program("verbshare-hello")}, inside(container));
        EXPECT_EQ(outcome.status, 0) << outcome.output;
        return outcome.output;
    }

    std::unique_ptr<Process> hold(const Container& container) {
        auto holder = std::make_unique<Process>(Command{program("verbshare-hello"), "--hold"},
                                                inside(container));
        EXPECT_TRUE(holder->says("holding")) << holder->output();
        return holder;
    }

    Advertised await_healthy(size_t count) {
        return must(kubelet.await(
            kTd, [count](const Advertised& now) { return now.healthy().size() == count; }));
    }

    bool shows(const std::string& text) {
        return plugin->get("/metrics").body.find(text) != std::string::npos;
    }

    uint32_t granted_tds() {
        const pb::Status status = node->status();
        return std::ranges::find(status.units(), kTd, &pb::UnitStatus::resource)->granted();
    }

    TempDir directory;
    Kubelet kubelet{directory.path()};
    Pods pods{kubelet};
    std::unique_ptr<Simulator> sim;
    std::unique_ptr<Node> node;
    std::unique_ptr<PluginProcess> plugin;
};

}  // namespace verbshare::test
