// Whole programs on a lease: the examples, and those in programs/.
#include "tests/device/holder.h"
#include "tests/exec/commands.h"

namespace verbshare::test {
namespace {

using Programs = HolderTest;

// The TD has the only page, so a QP that was not on its parent domain would be refused.
TEST_F(Programs, HelloRunsInItsTdOnOneVarUnit) {
    const Outcome hello = run({program("verbshare-hello")}, node->new_container(0, 1));
    EXPECT_EQ(hello.status, 0);
    EXPECT_TRUE(contains(hello.output, "in its own TD"));
    EXPECT_TRUE(contains(hello.output, "mapped VAR 0"));
}

TEST_F(Programs, HelloIsRefusedPastTheQuota) {
    const std::string threads = std::to_string(tds_per_page() + 1);
    const Outcome hello =
        run({program("verbshare-hello"), "--threads", threads}, node->new_container(1));
    EXPECT_EQ(hello.status, 1);
    EXPECT_TRUE(contains(hello.output, "request more rdma/mlx5-td"));
    EXPECT_EQ(run({program("verbshare-hello"), "--threads", "0"}).status, 2);
}

TEST_F(Programs, HelloHoldsUntilSigterm) {
    Process hello({program("verbshare-hello"), "--hold"}, node->new_container(2));
    ASSERT_TRUE(hello.says("none lost\nholding")) << hello.output();
    EXPECT_EQ(hello.stop(SIGTERM), 0);
    EXPECT_TRUE(contains(hello.output(), "on 2 threads"));
}

TEST_F(Programs, TwoProcessesShareAPdAndABuffer) {
    const Outcome sharing = run({program("example-sharing")}, node->new_container(1));
    EXPECT_EQ(sharing.status, 0);
    EXPECT_TRUE(contains(sharing.output, "owner: read \"hello from the other process\""));
}

TEST_F(Programs, TheDoorbellExampleRingsTheLeasesVar) {
    const Environment container = node->new_container(0, 1);
    const Var var = open_in(container).map_var(0);
    const Outcome doorbell = run({program("example-doorbell")}, container);
    EXPECT_EQ(doorbell.status, 0) << doorbell.output;
    if (!nic->emulated()) GTEST_SKIP() << "a card's doorbell cannot be read back";
    EXPECT_EQ(le32toh(*static_cast<volatile uint32_t*>(var->doorbell)), 7);
}

TEST_F(Programs, PagesAreLentUnderDlopenAndAfterDlclose) {
    const Outcome loaded =
        run({test_program("dlopen-holder"), build_dir() / "lib/libverbshare.so.1"},
            node->new_container(2));
    const std::string count = std::to_string(2 * tds_per_page());
    EXPECT_EQ(loaded.output, count + " TDs, then " + count + "\n");
}

class FailingEachStep : public HolderTest {
protected:
    void SetUp() override {
#if defined(__SANITIZE_ADDRESS__) || defined(VERBSHARE_TSAN)
        GTEST_SKIP() << "the sanitizer and the injector would both replace malloc";
#endif
        HolderTest::SetUp();
    }

    static void expect_no_leak(const Command& command, const Environment& container) {
        const Outcome steps = run(command, container);
        EXPECT_EQ(steps.status, 0);
        printf("%s", steps.output.c_str());
        EXPECT_TRUE(eventually([&] { return node->at_rest(); }));
    }

    const Command failing_steps{test_program("failing-steps")};
};
using VarQueryFailingEachStep = FailingEachStep;

TEST_F(FailingEachStep, OfEachCallLeaksNothing) {
    expect_no_leak(failing_steps, node->new_container(1, 1));
}

TEST_F(FailingEachStep, OfThePreloadsOpenLeaksNothing) {
    const Path device = "/dev/infiniband" / nic->node().filename();
    expect_no_leak(under_exec(failing_steps + Command{"preload", device}), node->new_container(1));
}

TEST_F(VarQueryFailingEachStep, OfAQueryThatTheVariableAllowsLeaksNothing) {
    if (!nic->emulated()) GTEST_SKIP() << "this kernel may use the query's id for something else";
    Environment container = node->new_container(0, 1);
    container["VERBSHARE_VAR_QUERY"] = "1";
    expect_no_leak(failing_steps + Command{"var-query"}, container);
}

}  // namespace
}  // namespace verbshare::test
