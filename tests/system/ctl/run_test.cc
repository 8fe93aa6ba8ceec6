#include "tests/system/ctl/operator.h"

namespace verbshare::test {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

// Simulated NICs with no agent, and a TMPDIR that shows what a run leaves behind.
class CtlPrivateRun : public testing::Test {
protected:
    Command command(Command arguments) const {
        arguments.insert(arguments.begin(), "run");
        return ctl_command(scratch_ / "no-agent", arguments);
    }
    Environment environment() const {
        Environment variables = sim_.environment();
        variables["TMPDIR"] = scratch_.path();
        return variables;
    }
    Outcome run_with(const Command& arguments) const {
        return run(command(arguments), environment());
    }
    void TearDown() override {
        EXPECT_TRUE(eventually([&] { return sim_.books("mlx5_0") == untouched_; }));
        EXPECT_TRUE(eventually([&] { return list_directory(scratch_.path()).empty(); }));
    }

    Simulator sim_{"--vars", "1"};
    Counts untouched_ = sim_.books("mlx5_0");
    TempDir scratch_;
};

TEST_F(CtlPrivateRun, GivesTheCommandItsUnits) {
    const std::string hello = program("verbshare-hello");
    EXPECT_THAT(run_with({"--td", "4", "--var", "1", "--", hello}), exits(0, "4 TD and 1 VAR"));
    EXPECT_THAT(list_directory(scratch_.path()), IsEmpty());
    EXPECT_THAT(run_with({"--var", "1", "--", hello}), exits(0, "0 TD and 1 VAR"));
    EXPECT_THAT(run_with({"--", hello}), exits(0, "1 TD and 0 VAR"));
}

TEST_F(CtlPrivateRun, AddsNothingToTheCommandsArgumentsInputOrOutput) {
    EXPECT_EQ(run_with({"--", "printf", "%s|", "[a,b]", "--", "--td", "", "a b"}).output,
              "[a,b]|--|--td||a b|");
    Process cat(command({"--", "cat"}), environment());
    cat.send("typed");
    cat.close_input();
    EXPECT_EQ(cat.wait(), 0);
    EXPECT_EQ(cat.output(), "typed");
}

TEST_F(CtlPrivateRun, EndsAsTheCommandDid) {
    EXPECT_EQ(run_with({"--", "sh", "-c", "exit 42"}).status, 42);
    EXPECT_EQ(run_with({"--", "sh", "-c", "kill -USR1 $$"}).status, 128 + SIGUSR1);
    EXPECT_THAT(run_with({"--", "/no/such/program"}), exits(127, "cannot run /no/such/program"));
    EXPECT_THAT(run_with({"--", "/"}), exits(126, "cannot run /"));
}

TEST_F(CtlPrivateRun, PassesSignalsOn) {
    Process held(command({"--", program("verbshare-hello"), "--hold"}), environment());
    ASSERT_TRUE(held.says("holding")) << held.output();
    kill(held.pid(), SIGTERM);
    EXPECT_EQ(held.wait(), 0);
    EXPECT_THAT(held.output(), HasSubstr("ok: "));
}

TEST_F(CtlPrivateRun, TheAgentOutlastsASignalToTheWholeGroup) {
    // The signal comes twice, so the program that needs the agent must not end at the second.
    const std::string script =
        R"(trap 'trap "" TERM; echo signalled; read -r go; exec "$0"' TERM
           echo waiting; while :; do sleep 0.1; done)";
    Process held(command({"--", "sh", "-c", script, program("verbshare-hello")}), environment());
    ASSERT_TRUE(held.says("waiting")) << held.output();
    kill(-held.pid(), SIGTERM);
    ASSERT_TRUE(held.says("signalled")) << held.output();
    held.send("go\n");
    EXPECT_TRUE(held.says("lease on")) << held.output();
}

TEST_F(CtlPrivateRun, LeavesNothingEvenIfItIsKilled) {
    Process held(command({"--var", "1", "--", program("verbshare-hello"), "--hold"}),
                 environment());
    ASSERT_TRUE(held.says("holding")) << held.output();
    kill(held.pid(), SIGKILL);
    held.wait();
    TearDown();
}

TEST_F(CtlPrivateRun, UnitsThatDoNotFitAreRefusedWithTheReason) {
    EXPECT_THAT(run_with({"--td", "1000", "--", "true"}), exits(1, "PF_LOG_BAR_SIZE"));
    EXPECT_THAT(run_with({"--var", "2", "--", "true"}), exits(1, "the device has only 1"));
    sim_.fault("mlx5_0", "port-down");
    EXPECT_THAT(run_with({"--", "true"}), exits(1, "check the cable"));
}

TEST_F(CtlPrivateRun, ATemporaryDirectoryThatCannotBeUsedIsNamed) {
    Environment variables = environment();
    variables["TMPDIR"] = scratch_ / "missing";
    EXPECT_THAT(run(command({"--", "true"}), variables), exits(1, "set TMPDIR"));
}

TEST(CtlRun, RunsOnOneAgentShareItsPoolAndGiveTheirUnitsBack) {
    const Node node({.config = kSmallPool});
    const std::string hello = program("verbshare-hello");
    Process first(ctl_command(node.state().root, {"run", "--td", "6", "--", hello, "--hold"}),
                  node.environment());
    ASSERT_TRUE(first.says("holding")) << first.output();
    EXPECT_EQ(node.status().units(0).granted(), 6U);
    EXPECT_THAT(ctl(node, {"run", "--td", "3", "--", hello}), exits(1, "no room for 3 TD"));
    for (int again = 0; again < 3; ++again) {
        EXPECT_THAT(ctl(node, {"run", "--td", "2", "--var", "1", "--", hello}), exits(0, "ok: "));
    }

    first.stop(SIGKILL);
    EXPECT_TRUE(eventually([&] { return node.at_rest() && node.status().units(0).free() == 8; }));
    EXPECT_TRUE(eventually([&] { return list_directory(node.state().runs()).empty(); }));
}

TEST(CtlRun, ThePoolCanBeNamed) {
    const Node node({.topology = "devices: [{linkType: infiniband}, {linkType: ether}]",
                     .config = "pools: [{resourceName: ib, selectors: {linkTypes: infiniband}},"
                               "        {resourceName: roce}]"});
    EXPECT_THAT(ctl(node, {"run", "--pool", "roce", "--", program("verbshare-hello")}),
                exits(0, "lease on 0000:00:11.0"));
    EXPECT_THAT(ctl(node, {"run", "--pool", "rocee", "--", "true"}), exits(1, "no such pool"));
}

TEST(CtlRun, APoolThatAKubeletManagesIsRefused) {
    Node node({.config = kSmallPool});
    {
        const ControlClient plugin = connect_as_plugin(node, {"rdma/p-td", "rdma/p-var"});
        EXPECT_THAT(ctl(node, {"run", "--", "true"}), exits(1, "a kubelet manages"));
    }
    node.new_container(1);
    EXPECT_THAT(ctl(node, {"run", "--", "true"}), exits(1, "a kubelet manages"))
        << "the plugin is restarting, and its pods go on";
    EXPECT_THAT(list_directory(node.state().runs()), IsEmpty());
}

}  // namespace
}  // namespace verbshare::test
