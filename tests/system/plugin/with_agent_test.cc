#include "tests/system/plugin/with_agent.h"

#include <future>

namespace verbshare::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;

TEST_F(WithAgent, PreStartMakesOneNamedLeaseOfBothKindsAndDataMoves) {
    boot();
    const Container container = admit("kv-0", 3, 1);
    must(kubelet.pre_start(kVar, container.ids.at(kVar)));
    const pb::Status now = status();
    ASSERT_THAT(now.leases(), SizeIs(1));
    EXPECT_THAT(now.leases(0).grants(), SizeIs(2));
    EXPECT_EQ(now.leases(0).state(), "ready");
    EXPECT_TRUE(now.plugin_connected());
    EXPECT_THAT(now.registered(), testing::ElementsAre(kTd, kVar));
    EXPECT_TRUE(eventually([&] { return status().leases(0).container().pod() == "kv-0"; }));
    EXPECT_THAT(hello(container), HasSubstr("with 3 TD and 1 VAR units"));
}

TEST_F(WithAgent, APodsSeriesAndIdleLeaseGoWithIt) {
    boot();
    must(pods.start(admit("never-opens", 2)));
    ASSERT_TRUE(eventually([&] { return shows(R"(namespace="default",pod="never-opens")"); }));
    pods.remove("never-opens");
    EXPECT_TRUE(eventually([&] { return !shows("never-opens"); }));
    EXPECT_TRUE(eventually([&] { return at_rest() && granted_tds() == 0; }));
}

TEST_F(WithAgent, ABusyNodeHasEveryDocumentedMetricAndPassesPromtool) {
    boot({"--devices", "2"},
         "pools: [{resourceName: mlx5, selectors: {pciAddresses: ['0000:00:10.0']}},"
         "        {resourceName: claimed, api: dra}]");
    const Container container = admit("kv-0", 2, 1);
    must(pods.start(container));
    const auto holder = hold(container);
    sim().fault("mlx5_1", "port-down");
    const std::string used = R"(verbshare_container_used{container="main",device="0000:00:10.0",)"
                             R"(kind="page",namespace="default",pod="kv-0"})";
    ASSERT_TRUE(eventually([&] { return plugin->metric(used) > 0 && shows("device_fault"); }));

    const std::string page = plugin->get("/metrics").body;
    std::istringstream manual(must(read_file(source_dir() / "docs/metrics.md", 1 << 20)));
    int documented = 0;
    for (std::string line; std::getline(manual, line);) {
        if (!line.starts_with("| `verbshare_")) continue;
        ++documented;
        const std::string name = line.substr(3, line.find('`', 3) - 3);
        if (name != "verbshare_lease_findings" && name != "verbshare_container_notice") {
            EXPECT_THAT(page, HasSubstr("\n" + name));
        }
    }
    EXPECT_GT(documented, 10);
    EXPECT_THAT(page, Not(HasSubstr("-td-")));

    const Outcome checked =
        run({"sh", "-c", R"(promtool check metrics <"$0")", scratch().write("page", page)});
    if (checked.status == 127) GTEST_SKIP() << "promtool is not installed";
    EXPECT_EQ(checked.status, 0) << checked.output;
}

TEST_F(WithAgent, TheStatusSaysThatThePluginCannotWriteGrants) {
    boot({}, kSmallPool);
    // Moved in one step, or the daemons would make the directory anew.
    const Path file = scratch().write("file", "");
    const auto swap = [&] {
        return renameat2(AT_FDCWD, file.c_str(), AT_FDCWD, state().drafts().c_str(),
                         RENAME_EXCHANGE);
    };
    ASSERT_EQ(swap(), 0);
    await_healthy(0);
    ASSERT_TRUE(eventually([&] { return !problems().empty(); }));
    EXPECT_THAT(problems(), testing::ElementsAre(HasSubstr("grant")));
    ASSERT_EQ(swap(), 0);
    EXPECT_TRUE(eventually([&] { return problems().empty(); }));
}

TEST_F(WithAgent, TheLogIsALineOfJsonForEachEventAndProbesAddNone) {
    boot({}, kSmallPool, {"--log-format=json"});
    const Container container = admit("a \"pod\"\n", 2);
    must(pods.start(container));
    ASSERT_TRUE(plugin->says(R"("event":"granted","resource":"rdma/mlx5-td","units":"2",)"
                             R"("device":"0000:00:10.0")"));
    EXPECT_TRUE(eventually([&] { return shows(R"(pod="a \"pod\"\n")"); }));
    ASSERT_TRUE(plugin->says("agent connected"));
    const std::string log = plugin->output();
    for (const char* page : {"/metrics", "/healthz", "/readyz"}) {
        EXPECT_EQ(plugin->get(page).status, 200);
    }
    EXPECT_EQ(plugin->output(), log);

    EXPECT_NE(kubelet.allocate(kTd, {"two\nlines"}).code(), 0);
    ASSERT_TRUE(plugin->says("call refused"));
    std::istringstream lines(plugin->output());
    for (std::string line; std::getline(lines, line);) {
        EXPECT_THAT(line,
                    testing::MatchesRegex(R"(\{"time":"[^"]+"(,"[a-z_]+":"([^"\]|\\.)*")+\})"));
    }
    const Path grant = container.edits.mounts(0).host_path();
    EXPECT_THAT(plugin->output(), Not(HasSubstr(grant.filename())));
}

TEST_F(WithAgent, ContainersRunWhenPodResourcesIsRefusedOrAbsent) {
    boot();
    for (const auto mode : {Kubelet::PodResources::kRefused, Kubelet::PodResources::kAbsent}) {
        kubelet.set_pod_resources(mode);
        const Container container = admit(random_name(), 2, 1);
        must(pods.start(container));
        EXPECT_THAT(hello(container), HasSubstr("with 2 TD and 1 VAR units"));
    }
    EXPECT_THAT(plugin->output(), HasSubstr("no pod names"));
    EXPECT_EQ(plugin->get("/readyz").status, 200);
}

TEST_F(WithAgent, AnAllocationThatIsReplayedAfterARebootGetsItsLease) {
    boot();
    const Container started = admit("started", 2, 1);
    const Container skipped = admit("no-pre-start", 2);
    must(pods.start(started));
    plugin.reset();
    agent().stop();
    kubelet.stop();

    kubelet.start();
    start_agent();
    start_plugin();
    must(pods.start(started));
    EXPECT_THAT(hello(started), HasSubstr("with 2 TD and 1 VAR units"));
    EXPECT_THAT(hello(skipped), HasSubstr("with 2 TD and 0 VAR units"));
}

TEST_F(WithAgent, AnInitContainersUnitsServeTwoLaterContainersAndCountOnce) {
    boot();
    const Pod pod = must(pods.admit({"pod",
                                     {{.name = "init", .limits = {{kTd, 2}}, .init = true},
                                      {.name = "a", .limits = {{kTd, 1}}},
                                      {.name = "b", .limits = {{kTd, 1}}}}}));
    must(pods.start(pod.containers[0]));
    EXPECT_THAT(hello(pod.containers[0]), HasSubstr("with 2 TD"));
    must(pods.start(pod.containers[1]));
    const auto first = hold(pod.containers[1]);
    must(pods.start(pod.containers[2]));
    const auto second = hold(pod.containers[2]);
    EXPECT_THAT(first->output(), HasSubstr("with 1 TD"));
    EXPECT_THAT(second->output(), HasSubstr("with 1 TD"));
    EXPECT_EQ(granted_tds(), 2);
}

TEST_F(WithAgent, AfterAForceDeleteTheNextPodWaitsForTheOldHolder) {
    boot();
    const Container old = admit("old", 8);
    must(pods.start(old));
    const auto holder = hold(old);
    EXPECT_EQ(pods.admit({"pending", {{.limits = {{kTd, 1}}}}}).code(), ENOSPC);
    pods.remove("old");
    const Container next = admit("next", 8);
    const auto refused = kubelet.pre_start(kTd, next.ids.at(kTd), 3s);
    EXPECT_NE(refused.code(), 0);
    auto starting = std::async([&] { return pods.start(next); });
    EXPECT_EQ(holder->stop(SIGTERM), 0);
    must(starting.get());
    hello(next);
}

TEST_F(WithAgent, ARestartOfEverythingChangesNoListAndStopsNoHolder) {
    boot();
    const Container container = admit("kv-0", 5);
    must(pods.start(container));
    const auto holder = hold(container);
    const Advertised before = kubelet.advertised(kTd);

    agent().stop();
    ASSERT_TRUE(plugin->says("agent away"));
    EXPECT_EQ(plugin->metric("verbshare_agent_connected"), 0);
    EXPECT_EQ(plugin->get("/readyz").status, 503);
    start_agent();
    EXPECT_TRUE(eventually([&] { return shows(R"(pod="kv-0")"); }));
    EXPECT_EQ(run({program("verbshare-hello"), "--threads=1"}, inside(container)).status, 0);
    EXPECT_EQ(kubelet.advertised(kTd).lists, before.lists);

    kubelet.stop();
    kubelet.start();
    start_plugin();
    EXPECT_EQ(kubelet.advertised(kTd).healthy(), before.healthy());
    EXPECT_EQ(holder->stop(SIGTERM), 0) << holder->output();
}

TEST_F(WithAgent, UnitsAreUnhealthyOnceTheAgentHasBeenAwayTooLong) {
    boot({}, kSmallPool, {"--agent-grace=1"});
    agent().stop();
    EXPECT_THAT(await_healthy(0).ids(), SizeIs(8));
    start_agent();
    await_healthy(8);
}

TEST_F(WithAgent, PreStartWaitsForAnAgentThatDiedAfterAllocate) {
    boot();
    const Container container = admit("kv-0", 2);
    agent().stop();
    const auto refused = kubelet.pre_start(kTd, container.ids.at(kTd), 6s);
    EXPECT_EQ(refused.code(), ETIMEDOUT);
    EXPECT_THAT(message_of(refused), HasSubstr("no agent runs on"));

    const int lists = kubelet.pod_list_calls();
    auto starting = std::async([&] { return pods.start(container); });
    ASSERT_TRUE(eventually([&] { return kubelet.pod_list_calls() > lists; }));
    start_agent();
    must(starting.get());
    hello(container);
}

TEST_F(WithAgent, PreStartOfUnitsWithNoGrantSaysWhatToDo) {
    boot();
    EXPECT_THAT(message_of(kubelet.pre_start(kTd, {await_healthy(8).ids().front()})),
                HasSubstr("recreate the pod"));
    EXPECT_THAT(status().leases(), IsEmpty());
}

TEST_F(WithAgent, ABurstOfStartsStaysWithinThePodResourcesRateLimit) {
    boot({}, "pools: [{resourceName: mlx5, threadDomains: 30, vars: 0}]");
    std::vector<Container> containers;
    while (containers.size() < 30) {
        containers.push_back(admit(random_name(), 1));
    }
    std::vector<std::future<Result<>>> starts;
    starts.reserve(containers.size());
    for (const Container& container : containers) {
        starts.push_back(std::async([&] { return pods.start(container); }));
    }
    for (auto& start : starts) {
        must(start.get());
    }
    EXPECT_THAT(status().leases(), SizeIs(30));
    EXPECT_EQ(kubelet.pod_list_refusals(), 0);
}

TEST_F(WithAgent, APortThatGoesDownAndUpChangesHealthAndNotCapacity) {
    boot();
    const Ids ids = await_healthy(8).ids();
    sim().fault("mlx5_0", "port-down");
    EXPECT_EQ(await_healthy(0).ids(), ids);
    EXPECT_TRUE(shows(R"(reason="port_down"} 1)"));
    sim().fault("mlx5_0", "port-up");
    EXPECT_EQ(await_healthy(8).ids(), ids);
    EXPECT_FALSE(shows("verbshare_device_fault"));
}

TEST_F(WithAgent, ANicThatReturnsUnderAnotherNumberKeepsItsIdsAndGetsANewStandIn) {
    boot();
    const Ids ids = await_healthy(8).ids();
    sim().fault("mlx5_0", "unbind");
    EXPECT_EQ(await_healthy(0).ids(), ids);
    sim().fault("mlx5_0", "bind", {"--name", "mlx5_7", "--uverbs", "7"});
    EXPECT_EQ(await_healthy(8).ids(), ids);
    const Container container = admit("after", 1);
    EXPECT_TRUE(is_character_file(container.mounted_at("/dev/infiniband/uverbs7")));
    hello(container);
}

TEST_F(WithAgent, ANodeWithNoNicIsReadyAndAdvertisesOneThatAppears) {
    start_simulator();
    sim().fault("mlx5_0", "unbind");
    boot();
    EXPECT_THAT(kubelet.advertised(kTd).ids(), IsEmpty());
    sim().fault("mlx5_0", "bind");
    await_healthy(8);
}

TEST_F(WithAgent, ANumaNodeOfOneIsAHintAndOfMinusOneIsNone) {
    start_simulator({.topology = "devices: [{numaNode: 1}, {numaNode: -1}]"});
    boot();
    const v1beta1::ListAndWatchResponse list = await_healthy(16).list;
    EXPECT_EQ(list.devices(0).topology().ShortDebugString(), "nodes { ID: 1 }");
    EXPECT_FALSE(list.devices(15).has_topology());
}

TEST_F(WithAgent, PerDeviceResourcesEachServeTheirOwnNic) {
    boot({"--devices", "2"},
         "pools: [{resourceName: mlx5, threadDomains: 4, vars: 1, placement: perDevice}]");
    const Pod pod =
        must(pods.admit({"second", {{.limits = {{"rdma/mlx5-1-var", 1}, {"rdma/mlx5-1-td", 4}}}}}));
    must(pods.start(pod.containers[0]));
    EXPECT_THAT(hello(pod.containers[0]), HasSubstr("mlx5_1: lease on"));
    EXPECT_THAT(
        message_of(kubelet.allocate("rdma/mlx5-0-td", pod.containers[0].ids.at("rdma/mlx5-1-td"))),
        HasSubstr("unknown device ID"));
}

}  // namespace
}  // namespace verbshare::test
