// What the driver makes of contexts that pass from one agent to another.

#include "tests/support/nic.h"
#include "tests/support/node.h"
#include "tests/support/scripted_holder.h"

namespace verbshare::test {
namespace {

TEST(AgentSuccessor, UsesTheOldOnesContextsAndHearsTheDevicesEvents) {
    const std::optional<Nic> nic = Nic::first();
    if (!nic || !nic->emulated()) GTEST_SKIP() << "no emulated mlx5 device";
    Node node(Environment{}, "pools: [{resourceName: mlx5, threadDomains: 8, vars: 2}]");
    const Environment about_to_open = node.new_container(2, 1);
    std::optional<ScriptedHolder> holder(node.new_container(2, 1));
    holder->does({"open", "start-traffic"});
    const int64_t freed = nic->commands()["DEALLOC_UAR"];

    Process next({program("verbshare-agent"), "--take-over", "--state-dir", node.state().root,
                  "--config", node.scratch() / "config.yaml"});
    ASSERT_TRUE(next.says("agent ready")) << next.output();
    ASSERT_TRUE(node.agent().says("stood down"));
    node.agent().stop();
    // The one with which it tries BlueFlame.
    EXPECT_EQ(nic->commands()["DEALLOC_UAR"], freed + 1);
    EXPECT_TRUE(holder->traffic_goes_on());
    ScriptedHolder(about_to_open).does({"open", "write"});
    holder.reset();
    EXPECT_TRUE(eventually([&] { return node.at_rest(); }));

    const auto comes_to = [&](bool active) {
        return eventually([&] { return node.device(nic->address()).port_active() == active; });
    };
    nic->fault("port-down");
    EXPECT_TRUE(comes_to(false));
    nic->fault("port-up");
    EXPECT_TRUE(comes_to(true));
}

}  // namespace
}  // namespace verbshare::test
