// Bundles: one unit that stands for pages on every device of its pool.
#include "tests/kubelet/kube_node.h"
#include "tests/support/scripted_holder.h"

namespace verbshare::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Property;

const std::string kBundle = "rdma/hca";
const std::string kFirstNic = "0000:00:10.0";
const std::string kSecondNic = "0000:00:11.0";
const std::string kOnlyBundles = "threadDomains: 0, vars: 0, ";

std::string pool_with(const std::string& keys) {
    return "pools: [{resourceName: mlx5, " + keys + "}]";
}

class Bundles : public testing::Test, public KubeNode {
protected:
    Bundles() : KubeNode(Off{}) {}

    void boot_two_nics(const std::string& units = kOnlyBundles) {
        boot({.topology = "devices: [{count: 2}]",
              .config = pool_with(units + "bundle: {name: hca, count: 3, threadDomains: 4}")});
    }
    Container start(const std::string& pod,
                    std::vector<std::pair<std::string, int>> limits = {{kBundle, 1}}) {
        Container container =
            must(pods.admit({pod, {{.limits = std::move(limits)}}})).containers[0];
        must(pods.start(container));
        return container;
    }
    // As in "0000:00:10.0 ready 4 0", with the quotas of pages and VARs.
    Lines leases() const {
        Lines lines;
        const pb::Status now = status();
        for (const pb::LeaseStatus& lease : now.leases()) {
            lines.emplace_back(Text<127>(lease.device(), " ", lease.state(), " ",
                                         lease.page_quota(), " ", lease.var_quota())
                                   .view());
        }
        return lines;
    }
    int64_t pages_out(const std::string& nic) const { return sim().books(nic).at("uar"); }
};

TEST_F(Bundles, OneIsReservedCountedAndLeasedOnEveryDevice) {
    boot_two_nics();
    EXPECT_THAT(await_healthy(3, kBundle).ids(), ElementsAre("bundle-0", "bundle-1", "bundle-2"));
    EXPECT_EQ(inventory().resources_size(), 1);
    EXPECT_EQ(device(kSecondNic).stock_pages(), 3U * (4 + 1));

    const Container container = start("job");
    EXPECT_THAT(leases(), ElementsAre(kFirstNic + " ready 4 0", kSecondNic + " ready 4 0"));
    EXPECT_EQ(device(kSecondNic).stock_pages(), 2U * (4 + 1));
    EXPECT_TRUE(
        std::filesystem::is_character_file(container.mounted_at("/dev/infiniband/uverbs0")));
    EXPECT_TRUE(
        std::filesystem::is_character_file(container.mounted_at("/dev/infiniband/uverbs1")));
    EXPECT_EQ(must(read_file(container.mounted_at("/etc/ld.so.preload"), 1000)),
              "/run/verbshare/lib/libverbshare-first-stage.so\n");
    EXPECT_TRUE(exists(container.mounted_at("/run/verbshare/lib") / "libverbshare-first-stage.so"));
    EXPECT_THAT(hello(container), AllOf(HasSubstr("mlx5_0"), HasSubstr("mlx5_1")));

    EXPECT_TRUE(eventually([&] { return status().leases(0).container().pod() == "job"; }));
    EXPECT_TRUE(shows(
        R"(verbshare_units{device="all",pool="mlx5",resource="rdma/hca",state="granted"} 1)"));
    EXPECT_EQ(status().units(0).free(), 2U);
    EXPECT_EQ(pods.admit({"large", {{.limits = {{kBundle, 3}}}}}).code(), ENOSPC);
}

TEST_F(Bundles, AContainerGetsTheSumOfItsBundlesAndUnitsInOneLease) {
    boot({.topology = "devices: [{}]",
          .config = pool_with("threadDomains: 8, vars: 2, "
                              "bundle: {name: hca, count: 3, threadDomains: 4, vars: 1}")});
    const int64_t pages = pages_out(kFirstNic);
    const Container container = start("job", {{kBundle, 2}, {kTd, 3}, {kVar, 1}});
    EXPECT_THAT(leases(), ElementsAre(kFirstNic + " ready 14 3"));
    EXPECT_THAT(hello(container), HasSubstr("mlx5_0"));
    EXPECT_EQ(start("other", {{kTd, 1}}).mounted_at("/etc/ld.so.preload"), "");
    EXPECT_TRUE(eventually([&] { return pages_out(kFirstNic) == pages; }));
    EXPECT_FALSE(device(kFirstNic).has_fault());
}

TEST_F(Bundles, APoolWithPreloadGivesItToUnitsAndMayMountItsOwnList) {
    boot({.topology = "devices: [{}]", .config = pool_with("preload: true")});
    EXPECT_TRUE(is_regular_file(start("job", {{kTd, 1}}).mounted_at("/etc/ld.so.preload")));

    restart_with(
        pool_with("preload: true, container: {mounts: [{hostPath: /opt/list, "
                  "containerPath: /etc/ld.so.preload}]}"));
    start_plugin();
    EXPECT_EQ(start("next", {{kTd, 1}}).mounted_at("/etc/ld.so.preload"), "/opt/list");
}

TEST_F(Bundles, TheSmallestDeviceSetsTheCountAndSaysWhy) {
    boot({.topology = "devices: [{uars: 512, vars: 0}, {uars: 64, vars: 0}]",
          .config = pool_with(kOnlyBundles + "bundle: {name: hca, count: 20}")});
    await_healthy(2, kBundle);
    EXPECT_THAT(notes(kFirstNic), IsEmpty());
    EXPECT_THAT(notes(kSecondNic), AllOf(HasSubstr("offers 2 of the 20 bundles asked for"),
                                         HasSubstr("each takes 17 of the 49 pages")));
    EXPECT_TRUE(eventually([&] { return device(kFirstNic).stock_pages() == 2 * 17; }));

    // The pages of the bundles that are not offered are left to the single units.
    restart_with(pool_with("vars: 0, bundle: {name: hca, count: 1000}"));
    EXPECT_THAT(offers(), Contains("rdma/mlx5-td " + kFirstNic + " 105"));
    EXPECT_THAT(notes(kFirstNic), IsEmpty());
}

TEST_F(Bundles, AreHealthyWhileAnyPortIsUp) {
    boot_two_nics();
    sim().fault(kSecondNic, "port-down");
    ASSERT_TRUE(eventually([&] { return device(kSecondNic).fault().reason() == "port_down"; }));
    EXPECT_THAT(offers(), ElementsAre("rdma/hca  3"));
    start("job");
    EXPECT_EQ(leases().size(), 2U);

    sim().fault(kFirstNic, "port-down");
    await_healthy(0, kBundle);
    EXPECT_THAT(offers(), ElementsAre("rdma/hca  3, 3 port_down"));
    sim().fault(kSecondNic, "port-up");
    await_healthy(3, kBundle);
}

TEST_F(Bundles, AContainerGoesOnWithTheDevicesThatWork) {
    boot_two_nics();
    const Container container = start("job");
    sim().fault(kFirstNic, "unbind");
    await_healthy(0, kBundle);
    EXPECT_THAT(hello(container), AllOf(Not(HasSubstr("mlx5_0")), HasSubstr("mlx5_1")));
    EXPECT_TRUE(pods.start(container));

    sim().fault(kSecondNic, "unbind");
    ASSERT_TRUE(eventually([&] { return device(kSecondNic).has_fault(); }));
    EXPECT_THAT(ScriptedHolder(inside(container)).ask("open"), HasSubstr("reset or removed"));
    sim().fault(kFirstNic, "bind");
    sim().fault(kSecondNic, "bind");
    await_healthy(3, kBundle);
    EXPECT_THAT(hello(container), AllOf(HasSubstr("mlx5_0"), HasSubstr("mlx5_1")));
}

TEST_F(Bundles, WaitForADeviceThatIsPausedBeforeItIsFirstOpened) {
    start_simulator({.topology = "devices: [{count: 2}]"});
    pb::Inventory last;
    last.add_paused(kSecondNic);
    must(state().create());
    publish(last);
    restart_with(pool_with(kOnlyBundles + "bundle: {name: hca, count: 3}"));
    EXPECT_THAT(offers(), ElementsAre("rdma/hca  3, 3 paused"));
}

TEST_F(Bundles, APoolOfMoreDevicesThanALeaseCanHaveOffersNoneAndSaysWhy) {
    boot({.topology = "devices: [{count: 65, uars: 32, vars: 0}]",
          .config = pool_with(kOnlyBundles + "bundle: {count: 1, threadDomains: 1}")});
    EXPECT_THAT(offers(), IsEmpty());
    EXPECT_THAT(notes(kFirstNic), HasSubstr("a lease may have 64 devices"));
}

TEST_F(Bundles, WaitForADeviceThatIsAwayAndThenGoOnWithoutIt) {
    boot_two_nics();
    sim().fault(kSecondNic, "unbind");
    await_healthy(0, kBundle);
    start_agent();
    EXPECT_THAT(offers(), ElementsAre("rdma/hca  3, 3 absent"));

    agent().stop();
    pb::Inventory last = inventory();
    pb::Offer& away = *last.mutable_resources(0)->mutable_bundle_devices(1);
    away.mutable_fault()->set_since_unix_seconds(std::time(nullptr) - 6 * 60L);
    publish(last);
    for (int restarts = 0; restarts < 2; ++restarts) {
        start_agent();
        EXPECT_TRUE(agent().says("device left out of new bundles"));
        EXPECT_EQ(device(kSecondNic).fault().reason(), "absent");
    }
    await_healthy(3, kBundle);
    start("job");
    EXPECT_THAT(leases(), ElementsAre(kFirstNic + " ready 4 0"));

    sim().fault(kSecondNic, "bind");
    EXPECT_TRUE(eventually([&] {
        const pb::Resource bundle = inventory().resources(0);
        return bundle.bundle().devices_size() == 2 && bundle.offers(0).unhealthy().empty();
    }));
}

TEST_F(Bundles, WorkOnADeviceWithoutBlueFlame) {
    boot({.topology = "devices: [{blueflame: false, vars: 0}]",
          .config = pool_with("bundle: {name: hca, count: 2, threadDomains: 4}")});
    await_healthy(2, kBundle);
    ScriptedHolder holder(inside(start("job")));
    holder.does({"open", "check"});
    EXPECT_THAT(leases(), ElementsAre(kFirstNic + " open 4 0"));
    EXPECT_THAT(holder.ask("write"), HasSubstr("EOPNOTSUPP"));  // a TD needs BlueFlame
    EXPECT_FALSE(device(kFirstNic).has_fault());
}

TEST_F(Bundles, AContainerKeepsItsSizeThroughAChangeOfConfig) {
    boot_two_nics();
    const Container container = start("old");
    const auto holder = hold(container);
    restart_with(pool_with(kOnlyBundles + "bundle: {name: hca, count: 2, threadDomains: 2}"));
    start_plugin();
    await_healthy(2, kBundle);
    start("new");
    EXPECT_THAT(leases(), ElementsAre(kFirstNic + " open 4 0", kFirstNic + " ready 2 0",
                                      kSecondNic + " open 4 0", kSecondNic + " ready 2 0"));
    EXPECT_EQ(device(kFirstNic).wanted_pages(), 0U);
    EXPECT_EQ(holder->stop(SIGTERM), 0) << holder->output();
    must(pods.start(container));
    EXPECT_THAT(leases(), Contains(kFirstNic + " ready 4 0"));
}

TEST_F(Bundles, ALeaseIsReadyAgainAfterItsLastProcessUntilTheNextPodHasItsUnit) {
    boot_two_nics();
    const Container container = start("script");
    const std::string first = status().leases(0).id();
    hello(container);
    EXPECT_TRUE(eventually([&] {
        return leases() == Lines{kFirstNic + " ready 4 0", kSecondNic + " ready 4 0"} &&
               status().leases(0).id() != first;
    }));

    // The next pod never gets a context that this one has used, though that waits for a process.
    ScriptedHolder holder(inside(container));
    holder.does({"open"});
    holder.process().stop(SIGKILL);
    pods.remove("script");
    ASSERT_EQ(start("next").ids, container.ids);
    const pb::Status now = status();
    EXPECT_THAT(now.leases(), Each(testing::AnyOf(Property(&pb::LeaseStatus::state, "ready"),
                                                  Property(&pb::LeaseStatus::state, "draining"))));
    EXPECT_THAT(ScriptedHolder(inside(container)).ask("open"), HasSubstr("error"));
}

TEST_F(Bundles, AContainerOfTheEarlierPluginMayRestart) {
    boot_two_nics("threadDomains: 1, vars: 0, ");
    EXPECT_TRUE(kubelet.pre_start(kBundle, {"17"}));
    EXPECT_THAT(leases(), IsEmpty());
    EXPECT_FALSE(kubelet.pre_start(kBundle, {"17", "bundle-0"}));
    EXPECT_FALSE(kubelet.pre_start(kBundle, {"bundle-0"}));
    EXPECT_FALSE(kubelet.pre_start(kTd, {"17"}));
}

}  // namespace
}  // namespace verbshare::test
