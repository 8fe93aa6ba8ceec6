#include "agent/discovery/node_labels.h"

#include <gmock/gmock.h>

#include <random>

#include "tests/support/checks.h"
#include "tests/support/temp_dir.h"

namespace verbshare {
namespace {

class LabelsFile : public testing::Test {
protected:
    static constexpr std::time_t kNoon = 1800014400;  // 2027-01-15T12:00:00Z

    std::string published(const std::vector<const DeviceInfo*>& devices, std::time_t now = kNoon) {
        labels_.publish(devices, now);
        return test::must(read_file(directory_ / "verbshare", 4096));
    }

    test::TempDir directory_;
    NodeLabels labels_{directory_.path()};
    const DeviceInfo ib_{.name = "mlx5_0", .link_type = "infiniband", .model = "ConnectX-7"};
    const DeviceInfo roce_{.name = "mlx5_1", .link_type = "ether", .model = "ConnectX-6 Dx"};
};

TEST_F(LabelsFile, ItHasAnExpiryAndThenWhatTheDevicesShare) {
    EXPECT_EQ(published({&ib_, &ib_}),
              "# +expiry-time=2027-01-15T13:10:00Z\n"
              "feature.node.kubernetes.io/verbshare.nics=2\n"
              "feature.node.kubernetes.io/verbshare.link-type=infiniband\n"
              "feature.node.kubernetes.io/verbshare.model=ConnectX-7\n");
    EXPECT_THAT(published({&ib_, &roce_, &ib_}),
                testing::ContainsRegex("nics=3\n.*link-type=mixed\n.*model=mixed\n"));
    EXPECT_THAT(published({}), testing::EndsWith("nics=0\n"));
    EXPECT_THAT(list_directory(directory_.path()), testing::ElementsAre("verbshare"));
    EXPECT_EQ(std::filesystem::status(directory_ / "verbshare").permissions(),
              std::filesystem::perms{0644});
}

TEST_F(LabelsFile, ItIsRewrittenOnlyEveryTenMinutesOrWhenItHasGone) {
    const std::string first = published({&ib_});
    std::filesystem::create_hard_link(directory_ / "verbshare", directory_ / "first");
    published({&ib_}, kNoon + 599);
    EXPECT_TRUE(std::filesystem::equivalent(directory_ / "verbshare", directory_ / "first"));
    EXPECT_THAT(published({&ib_}, kNoon + 600), testing::HasSubstr("T13:20:00Z"));
    std::filesystem::remove(directory_ / "verbshare");
    EXPECT_EQ(published({&ib_}), first);
}

TEST_F(LabelsFile, ADeviceThatThisAgentHasNeverSeenLeavesTheLabelsAndRenewsThem) {
    const DeviceInfo away{.address = "0000:3b:00.0"};
    EXPECT_THAT(published({&ib_, &away}), testing::ContainsRegex("nics=2\n.*=infiniband\n"));
    published({&ib_, &roce_});
    EXPECT_THAT(published({&ib_, &away}, kNoon + 600),
                testing::ContainsRegex("T13:20:00Z\n.*link-type=mixed\n"));
}

TEST_F(LabelsFile, ADirectoryThatComesLateGetsTheFile) {
    NodeLabels labels(directory_ / "late");
    labels.publish({&ib_}, kNoon);
    std::filesystem::create_directory(directory_ / "late");
    labels.publish({&ib_}, kNoon);
    EXPECT_THAT(list_directory(directory_ / "late"), testing::ElementsAre("verbshare"));
}

TEST_F(LabelsFile, AnyTextBecomesOneValidLabelOrNone) {
    std::mt19937 random(test::seed());
    for (int round = 0; round < test::rounds(300, 30000); ++round) {
        DeviceInfo device{.name = "mlx5_0"};
        for (size_t left = random() % (1U << (random() % 8)); left > 0; --left) {
            device.model += static_cast<char>(random() % 2 == 0 ? random() : "a\n=#"[random() % 4]);
        }
        ASSERT_THAT(published({&device}),
                    testing::MatchesRegex("#[^\n]*\n[a-z./]*nics=1\n([a-z./]*model="
                                          "[A-Za-z0-9]([-A-Za-z0-9]{0,61}[A-Za-z0-9])?\n)?"))
            << "round " << round;
    }
}

}  // namespace
}  // namespace verbshare
