// What a container is told when its units are on several devices.
#include <gmock/gmock.h>

#include "tests/exec/commands.h"
#include "tests/support/node.h"

namespace verbshare::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class SplitLease : public testing::Test {
protected:
    // The devices are mlx5_0 at 10 and mlx5_1 at 11.
    Environment container_with(const Lines& tds, const Lines& vars) {
        return node.container({node.allocate(tds), node.allocate(vars)});
    }
    Environment split() { return container_with({"0000:00:10.0-td-0"}, {"0000:00:11.0-var-0"}); }

    Node node{NodeSpec{.topology = "devices: [{count: 2}]",
                       .config = "pools: [{resourceName: mlx5, threadDomains: 4, vars: 2}]"}};
};

TEST_F(SplitLease, TheExamplesUseEachKindWhereItIs) {
    const Environment container = split();
    const Outcome doorbell = run({program("example-doorbell")}, container);
    EXPECT_TRUE(succeeded(doorbell));
    EXPECT_THAT(doorbell.output, HasSubstr("mlx5_1: rang the doorbell"));
    EXPECT_TRUE(succeeded(run({program("verbshare-hello")}, container)));
}

TEST_F(SplitLease, WithNoVarAtAllTheDoorbellExampleSaysToRequestOne) {
    EXPECT_THAT(run({program("example-doorbell")}, node.new_container(1)).output,
                HasSubstr("request more rdma/mlx5-var"));
}

TEST_F(SplitLease, ARefusalNamesTheDeviceThatHasTheUnits) {
    const auto advises = [](const char* advice) {
        return AllOf(HasSubstr(advice), HasSubstr("perDevice"), Not(HasSubstr("request more")));
    };
    // The program opens the last device.
    const Environment container = container_with({"0000:00:11.0-td-0"}, {"0000:00:10.0-var-0"});
    EXPECT_THAT(run(plain_verbs({"open", "var"}, {"--report"}), container).output,
                AllOf(advises("use mlx5_0, where the container's VARs are"),
                      HasSubstr("the lease is split")));
    EXPECT_THAT(run({program("verbshare-hello"), "--threads", "100"}, container).output,
                advises("use mlx5_1, where the container's TD units are"));
}

TEST_F(SplitLease, ARefusalOfAKindThatIsOnBothOffersBothWaysOut) {
    const Environment container =
        container_with({"0000:00:10.0-td-0", "0000:00:11.0-td-0"}, {"0000:00:10.0-var-0"});
    EXPECT_THAT(run({program("verbshare-hello"), "--threads", "100"}, container).output,
                AllOf(HasSubstr("request more rdma/mlx5-td"), HasSubstr("that it has on mlx5_1")));
    EXPECT_THAT(run({program("verbshare"), "doctor"}, container).output, Not(HasSubstr("split")));
}

TEST_F(SplitLease, InfoAndDoctorSayWhereEachKindIs) {
    const Environment container = split();
    const std::string cause = "the lease is split, with TD units on mlx5_0 and VARs on mlx5_1";
    EXPECT_THAT(run({program("verbshare"), "info"}, container).output,
                AllOf(HasSubstr(cause), HasSubstr("perDevice")));
    EXPECT_EQ(json_at(run({program("verbshare"), "info", "--json"}, container).output,
                      "devices/1/units/var"),
              "1");
    EXPECT_THAT(run({program("verbshare"), "doctor"}, container).output,
                AllOf(HasSubstr("warn  lease     " + cause), HasSubstr("perDevice")));
}

}  // namespace
}  // namespace verbshare::test
