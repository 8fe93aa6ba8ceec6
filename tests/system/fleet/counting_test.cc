// How many units a device offers, and what becomes of them when the config changes.
#include <set>

#include "tests/kubelet/kube_node.h"

namespace verbshare::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const std::string kNic = "0000:00:10.0";

std::string pool_of(int td_units, int var_units, const std::string& name = "p") {
    return Text<127>("pools: [{resourceName: ", name, ", threadDomains: ", td_units,
                     ", vars: ", var_units, "}]")
        .c_str();
}

TEST(FleetCounting, ASmallDeviceOffersWhatFitsAndNamesTheFirmwareSetting) {
    Node node({.topology = "devices: [{uars: 64, vars: 0}]", .config = pool_of(1000, 0)});
    EXPECT_THAT(node.offers(), ElementsAre("rdma/p-td 0000:00:10.0 28"));
    EXPECT_THAT(node.notes(kNic),
                AllOf(HasSubstr("offers 28 of the 1000 TD units"), HasSubstr("PF_LOG_BAR_SIZE")));

    // The dearest way to use them all: each in a container of its own.
    for (int container = 0; container < 28; ++container) {
        node.new_container(1);
    }
    EXPECT_EQ(node.status().leases_size(), 28);
    EXPECT_FALSE(node.device(kNic).has_fault());
}

TEST(FleetCounting, OneConfigGivesANodeOfEightNicsEightTimesTheCapacity) {
    for (const size_t nics : {1, 8}) {
        const KubeNode node({.topology = Text<63>("devices: [{count: ", nics, "}]").c_str(),
                             .config = pool_of(16, 1)});
        EXPECT_EQ(must(node.kubelet.await("rdma/p-td")).healthy().size(), 16 * nics);
        EXPECT_EQ(must(node.kubelet.await("rdma/p-var")).healthy().size(), nics);
    }
}

TEST(FleetCounting, ARestartUnderHoldersKeepsTheUnitsAndReservesNothingTwice) {
    Node node({.topology = "devices: [{}]", .config = pool_of(64, 0)});
    Process first(holding_hello(), node.new_container(32));
    Process second(holding_hello(), node.new_container(8));
    ASSERT_TRUE(first.says("holding") && second.says("holding")) << first.output();
    const int64_t pages = node.sim().books(kNic).at("uar");

    node.start_agent();
    EXPECT_THAT(node.offers(), ElementsAre("rdma/p-td 0000:00:10.0 64"));
    EXPECT_EQ(node.status().units(0).granted(), 40U);
    EXPECT_TRUE(eventually([&] { return node.sim().books(kNic).at("uar") == pages; }));
    EXPECT_EQ(first.stop(SIGTERM), 0) << first.output();
}

TEST(FleetCounting, ADeviceOffersItsOneVarOrSaysThatItHasNone) {
    Node node({.topology = "devices: [{vars: 1}, {vars: 0}]", .config = pool_of(2, 4)});
    EXPECT_THAT(node.offers(), ElementsAre("rdma/p-td 0000:00:10.0 2", "rdma/p-td 0000:00:11.0 2",
                                           "rdma/p-var 0000:00:10.0 1"));
    EXPECT_EQ(node.notes(kNic), "offers 1 of the 4 VAR units asked for: the device has only 1");
    EXPECT_THAT(node.notes("0000:00:11.0"), HasSubstr("the device has no VARs"));
    EXPECT_TRUE(node.moves_data({kNic + "-var-0"}));
    EXPECT_TRUE(node.moves_data({kNic + "-var-0"}));
}

TEST(FleetCounting, WithoutBlueFlameOnlyVarsAreOffered) {
    Node node({.topology = "devices: [{blueflame: false, vars: 2}]"});
    EXPECT_THAT(node.offers(), ElementsAre("rdma/mlx5-var 0000:00:10.0 2"));
    EXPECT_THAT(node.notes(kNic), HasSubstr("offers no TD units: the device has no BlueFlame"));
    EXPECT_TRUE(node.moves_data({kNic + "-var-1"}));
}

// The system page of the VAR that a holder has mapped. VARs are 4 KiB apart, from offset 12 KiB.
int large_page_of(Process& holder) {
    if (!holder.says("holding")) throw std::runtime_error(holder.output());
    const std::string said = holder.output();
    const std::string_view before = "mapped VAR 0: page ";
    return (3 + std::stoi(said.substr(said.find(before) + before.size()))) / 16;
}

TEST(FleetCounting, With64KiBPagesNoTwoTenantsEverGetTheSameVarPage) {
    Node node({.topology = "devices: [{pageSize: 65536, uars: 8192, vars: 64}]",
               .config = pool_of(0, 64)});
    ASSERT_THAT(node.offers(), ElementsAre("rdma/p-var 0000:00:10.0 5"));
    EXPECT_THAT(node.notes(kNic), HasSubstr("64 VARs lie in 5 of the system's 64 KiB pages"));

    std::array<Environment, 5> containers;
    std::array<std::optional<Process>, 5> holders;
    for (Environment& container : containers) {
        container = node.new_container(0, 1);
    }
    std::mt19937 random(seed());
    for (int round = 0; round < rounds(12, 300); ++round) {
        for (auto& holder : holders) {
            if (random() % 2 == 0) holder.reset();
        }
        if (random() % 3 == 0) node.start_agent();
        std::set<int> pages;
        for (size_t step = 0, first = random(); step < holders.size(); ++step) {
            const size_t tenant = (first + step) % holders.size();
            if (!holders[tenant]) holders[tenant].emplace(holding_hello(), containers[tenant]);
            pages.insert(large_page_of(*holders[tenant]));
        }
        ASSERT_EQ(pages.size(), holders.size()) << "round " << round << " of seed " << seed();
    }
}

TEST(FleetCounting, With64KiBPagesTheSameBarHasASixteenthOfThePages) {
    Node node(
        {.topology = "devices: [{uars: 8192, vars: 1}, {uars: 8192, vars: 1, pageSize: 65536}]"});
    EXPECT_EQ(node.device(kNic).pages(), 8164U);
    EXPECT_EQ(node.device("0000:00:11.0").pages(), 487U);
    EXPECT_TRUE(node.at_rest());
    EXPECT_TRUE(node.moves_data({"0000:00:11.0-td-0", "0000:00:11.0-td-1"}));
}

TEST(FleetCounting, TheLongestListThatAConfigCanAskForReachesTheKubelet) {
    // The longest IDs and NUMA node, and "Unhealthy" is longer than "Healthy".
    const KubeNode node(
        {.topology =
             R"(devices: [{numaNode: 1023, sfs: {count: 5, firstSfnum: 2000000000, uars: 16384,
                                            vars: 0, port: down}}])",
         .config = "pools: [{resourceName: p, threadDomains: 4000000000, selectors: "
                   "{functionTypes: sf}}]"});
    EXPECT_EQ(must(node.kubelet.await("rdma/p-td")).ids().size(), 65535U);
    EXPECT_THAT(node.notes(kNic + "-sf2000000000"), HasSubstr("too large for the kubelet"));
}

// Whether the status and the metrics, which the alert reads, both have so many units free.
testing::AssertionResult comes_to_have_free(const KubeNode& node, const std::string& resource,
                                            uint32_t count) {
    const auto agree = [&] {
        const pb::Status now = node.status();
        const auto row = std::ranges::find(now.units(), resource, &pb::UnitStatus::resource);
        return row != now.units().end() && row->free() == count &&
               node.shows("resource=\"" + resource + R"(",state="free"} )" + std::to_string(count) +
                          "\n");
    };
    if (eventually(agree)) return testing::AssertionSuccess();
    return testing::AssertionFailure() << node.status().DebugString();
}

// Once its lease has gone, only the plugin's word counts an init container's units.
void run_init_container(KubeNode& node, const Pod& pod) {
    must(node.pods.start(pod.containers[0]));
    const auto holder = node.hold(pod.containers[0]);
    EXPECT_TRUE(eventually([&] {
        const pb::Status now = node.status();
        return std::ranges::any_of(now.leases(), [&](const pb::LeaseStatus& lease) {
            return lease.state() == "open" && lease.container().pod() == pod.name;
        });
    }));
    EXPECT_EQ(holder->stop(SIGTERM), 0);
}

TEST(FleetCounting, AnInitContainersUnitsCountForAsLongAsItsPodLives) {
    KubeNode node({.topology = "devices: [{}]", .config = pool_of(16, 2, "mlx5")});
    // Nothing reuses its VARs.
    const Pod pod =
        must(node.pods.admit({"job",
                              {{.name = "init", .limits = {{kTd, 16}, {kVar, 2}}, .init = true},
                               {.limits = {{kTd, 1}}}}}));
    run_init_container(node, pod);
    must(node.pods.start(pod.containers[1]));
    EXPECT_THAT(node.hello(pod.containers[1]), HasSubstr("with 1 TD and 0 VAR"));
    EXPECT_EQ(node.pods.admit({"pending", {{.limits = {{kTd, 1}}}}}).code(), ENOSPC);

    node.plugin.reset();
    node.start_agent();
    node.start_plugin();
    EXPECT_TRUE(comes_to_have_free(node, kTd, 0));
    EXPECT_TRUE(comes_to_have_free(node, kVar, 0));
    node.start_agent();
    EXPECT_TRUE(comes_to_have_free(node, kTd, 0));

    node.pods.remove("job");
    must(node.pods.start(node.admit("next", 3)));
    EXPECT_TRUE(comes_to_have_free(node, kTd, 13));
    EXPECT_TRUE(comes_to_have_free(node, kVar, 2));
}

TEST(FleetCounting, AnInitContainersBundlesCountAndLeaveItsSuccessorItsLease) {
    KubeNode node({.topology = "devices: [{count: 2}]",
                   .config = "pools: [{resourceName: mlx5, threadDomains: 0, vars: 0, "
                             "bundle: {name: hca, count: 3, threadDomains: 2}}]"});
    const std::string bundle = "rdma/hca";
    const Pod pod = must(node.pods.admit(
        {"job",
         {{.name = "init", .limits = {{bundle, 2}}, .init = true}, {.limits = {{bundle, 1}}}}}));
    run_init_container(node, pod);
    must(node.pods.start(pod.containers[1]));
    EXPECT_THAT(node.hello(pod.containers[1]), HasSubstr("with 2 TD"));
    node.start_agent();
    EXPECT_TRUE(comes_to_have_free(node, bundle, 1));
    EXPECT_THAT(node.hello(pod.containers[1]), HasSubstr("with 2 TD"));
}

TEST(FleetConfig, ShrinkingAPoolUnlistsTheSurplusAndHonoursItsGrants) {
    Node node({.topology = "devices: [{}]", .config = pool_of(16, 0)});
    const Environment not_yet_open = node.new_container(8);
    const Environment running = node.new_container(8);
    Process holder(holding_hello(), running);
    ASSERT_TRUE(holder.says("holding")) << holder.output();

    node.restart_with(pool_of(4, 0));
    EXPECT_THAT(node.offers(), ElementsAre("rdma/p-td 0000:00:10.0 4"));
    for (const Environment& container : {not_yet_open, running}) {
        const Outcome hello = run({program("verbshare-hello"), "--threads", "1"}, container);
        EXPECT_EQ(hello.status, 0) << hello.output;
        EXPECT_THAT(hello.output, HasSubstr("with 8 TD"));
    }
    EXPECT_EQ(holder.stop(SIGTERM), 0) << holder.output();
    EXPECT_TRUE(eventually([&] { return node.at_rest(); }));
}

TEST(FleetConfig, RemovingAPoolUnlistsItAndHonoursItsGrants) {
    Node node({.topology = "devices: [{}]", .config = pool_of(8, 2)});
    const Environment container = node.new_container(4, 1);
    Process holder(holding_hello(), container);
    ASSERT_TRUE(holder.says("holding")) << holder.output();

    node.restart_with("pools: []");
    EXPECT_THAT(node.inventory().resources(), IsEmpty());
    EXPECT_EQ(node.status().leases(0).pool(), "p");
    EXPECT_EQ(holder.stop(SIGTERM), 0) << holder.output();
    const Outcome restarted = run({program("verbshare-hello")}, container);
    EXPECT_EQ(restarted.status, 0) << restarted.output;
}

TEST(FleetConfig, ARenamedPoolDoesNotOfferUnitsThatAreHeldUnderTheOldName) {
    Node node({.topology = "devices: [{}]", .config = pool_of(8, 0)});
    Process holder(holding_hello(), node.new_container(3));
    ASSERT_TRUE(holder.says("holding")) << holder.output();
    node.restart_with(pool_of(8, 0, "q"));
    EXPECT_THAT(node.offers(), ElementsAre("rdma/q-td 0000:00:10.0 8, 3"));
}

TEST(FleetConfig, ARefusedConfigStopsTheAgentAndLosesNothing) {
    Node node({.topology = "devices: [{}]", .config = pool_of(8, 0)});
    const Lines before = node.offers();
    node.set_config("pools:\n- resourceName: p\n  threadDomain: 4\n  ifNames: [p0]\n");
    EXPECT_THROW(node.start_agent(), std::runtime_error);
    EXPECT_EQ(node.agent().wait(), 1);
    EXPECT_THAT(node.agent().output(),
                AllOf(HasSubstr("pools[0].threadDomain (line 3): unknown key; did you mean"),
                      HasSubstr("pools[0].ifNames (line 4): wrong level")));
    EXPECT_EQ(node.offers(), before);
}

}  // namespace
}  // namespace verbshare::test
