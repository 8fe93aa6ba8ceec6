// The daemons of one pod take over from another's, under the stand-in kubelet.

#include <grpcpp/grpcpp.h>
#include <sys/file.h>

#include "base/unix_socket.h"
#include "proto/kubelet/pod_resources.grpc.pb.h"
#include "proto/problem.h"
#include "proto/take_over.h"
#include "tests/system/take-over/upgraded_node.h"

namespace verbshare::test {
namespace {

bool becomes_ready(const PluginProcess& plugin) {
    return eventually([&] { return plugin.get("/readyz").status == 200; });
}

class PodTakeOver : public UpgradedNode {
protected:
    void boot_pod() {
        boot_agent();
        start_plugin({"--take-over", "--generation=1"});
    }

    // Until it has the kubelet for both resources.
    static void await_serving(PluginProcess& next) {
        ASSERT_TRUE(eventually([&] {
            return next.get("/readyz").body.ends_with("resources registered: 2\n");
        })) << next.get("/readyz").body;
    }

    void run_a_pod(const std::string& name) {
        await_healthy(8);
        await_healthy(2, kVar);
        const Container container = admit(name, 2, 1);
        must(pods.start(container));
        hello(container);
        pods.remove(name);
    }
};

TEST_F(PodTakeOver, TheNewPodServesTheOldOnesContainers) {
    boot_pod();
    const Container running = admit("running", 2);
    must(pods.start(running));
    const auto holder = hold(running);

    Process* old_agent = &agent();
    Process* old_plugin = plugin.get();
    for (int generation = 2; generation < 2 + rounds(2, 20); ++generation) {
        const Container admitted = admit("admitted", 1);
        PluginProcess& next = next_plugin(generation);
        Process& its_agent = upgrade_agent(generation);
        await_serving(next);
        ASSERT_TRUE(old_plugin->says("stood down"));
        // The old pod's end takes none of the new one's sockets with it.
        EXPECT_EQ(std::exchange(old_plugin, &next)->stop(SIGTERM), 0);
        EXPECT_EQ(std::exchange(old_agent, &its_agent)->stop(SIGTERM), 0);
        await_healthy(8);
        must(pods.start(admitted));
        hello(admitted);
        pods.remove("admitted");
        run_a_pod("later");
        EXPECT_TRUE(eventually(
            [&] { return next.get("/metrics").body.find("\"running\"") != std::string::npos; }));
    }
    EXPECT_EQ(holder->stop(SIGTERM), 0) << holder->output();
}

TEST_F(PodTakeOver, APodWhoseAgentCannotStartIsNotReadyAndLeavesTheOldOneWhole) {
    boot_pod();
    set_config("pools: 7");
    PluginProcess& next = next_plugin(2);
    EXPECT_EQ(next_agent(2).wait(), 1);
    run_a_pod("pod");
    EXPECT_THAT(next.get("/readyz").body, HasSubstr("see the log of this pod's agent"));
    EXPECT_EQ(next.get("/healthz").status, 200);
    EXPECT_EQ(next.get("/metrics").body, "");
    EXPECT_EQ(kubelet.advertised(kTd).registrations, 1);
    EXPECT_TRUE(becomes_ready(*plugin));

    // It is no more ready for having the kubelet to itself.
    plugin->stop();
    ASSERT_TRUE(next.says("agent connected"));
    EXPECT_THAT(next.get("/readyz").body, HasSubstr("see the log of this pod's agent"));
}

TEST_F(PodTakeOver, AnOlderPodWaitsAsReadyAndServesAfterARollback) {
    boot_pod();
    Process& newer_agent = upgrade_agent(2);
    PluginProcess& newer = next_plugin(2);
    await_serving(newer);
    plugin->stop();
    PluginProcess& restarted = next_plugin(1);
    ASSERT_TRUE(becomes_ready(restarted));
    EXPECT_THAT(restarted.get("/readyz").body, HasSubstr("waiting"));
    EXPECT_THAT(newer.output(), Not(HasSubstr("standing down")));

    newer.stop(SIGTERM);
    newer_agent.stop(SIGTERM);
    await_serving(restarted);
    run_a_pod("pod");
}

TEST_F(PodTakeOver, ThePluginServesAgainIfItsSuccessorDies) {
    boot_pod();
    const auto connect = [&] {
        return must(connect_unix((state().root / "plugin").c_str(), SOCK_STREAM));
    };
    connect();
    run_a_pod("after-a-connection");
    must(send_with_fds(connect().get(), TakeOverOptions{.generation = 2}.claim()));
    ASSERT_TRUE(says_times(*plugin, "registered", 4));
    run_a_pod("after-a-claim");

    upgrade_agent(2);
    PluginProcess& next = next_plugin(2);
    await_serving(next);
    next.stop();
    ASSERT_TRUE(says_times(*plugin, "registered", 6));
    run_a_pod("after-a-crash");
}

TEST_F(PodTakeOver, AResourceThatTheKubeletWithdrewTooLateIsRegisteredAgain) {
    struct OnlyVars : v1::PodResourcesLister::Service {
        grpc::Status GetAllocatableResources(grpc::ServerContext*,
                                             const v1::AllocatableResourcesRequest*,
                                             v1::AllocatableResourcesResponse* out) override {
            out->add_devices()->set_resource_name(kVar);
            return grpc::Status::OK;
        }
    } pod_resources;
    boot_pod();
    kubelet.set_pod_resources(Kubelet::PodResources::kAbsent);
    const auto server = grpc::ServerBuilder()
                            .AddListeningPort("unix:" + kubelet.pod_resources_socket().native(),
                                              grpc::InsecureServerCredentials())
                            .RegisterService(&pod_resources)
                            .BuildAndStart();
    upgrade_agent(2);
    next_plugin(2);
    ASSERT_TRUE(plugin->says("stood down"));
    plugin->stop();
    must(kubelet.await(kTd, [](const Advertised& now) { return now.registrations == 3; }));
    run_a_pod("pod");
    EXPECT_EQ(kubelet.advertised(kVar).registrations, 2);
    server->Shutdown(std::chrono::system_clock::now());
}

TEST_F(PodTakeOver, BesideAReleaseThatCannotHandOverItWaitsAsReady) {
    start_simulator();
    set_config(kUpgradedPool);
    must(state().create());
    // All that 0.1.0 shows: two locks, and a refusal of the request.
    std::vector<Fd> old_pod;
    old_pod.push_back(must(open_file(state().lock().c_str(), O_RDWR | O_CREAT, 0600)));
    old_pod.push_back(must(open_file(state().drafts().c_str(), O_RDONLY)));
    for (const Fd& lock : old_pod) {
        ASSERT_EQ(flock(lock.get(), LOCK_EX), 0);
    }
    old_pod.push_back(must(listen_unix(state().control_socket().c_str(), SOCK_STREAM, 0600)));
    PluginProcess& next = next_plugin(2);
    EXPECT_EQ(next.get("/readyz").status, 503);
    next_agent(2);
    old_pod.emplace_back(accept4(old_pod.back().get(), nullptr, nullptr, SOCK_CLOEXEC));
    must(send_with_fds(old_pod.back().get(), refusal_of(fail(ENOSYS, "no such request"))));

    ASSERT_TRUE(becomes_ready(next));
    EXPECT_EQ(kubelet.advertised(kTd).registrations, 0);
    old_pod.clear();
    await_serving(next);
    run_a_pod("pod");
}

TEST_F(PodTakeOver, PodsRunThroughAnUpgradeFromTheRealReleaseAndARollback) {
    const char* release = getenv("VERBSHARE_RELEASE_BUILD");
    if (release == nullptr) GTEST_SKIP() << "set VERBSHARE_RELEASE_BUILD to a build of 0.1.0";
    start_simulator();
    set_config(kUpgradedPool);
    Command old_plugin_command = plugin_command(state(), kubelet);
    old_plugin_command[0] = Path(release) / "bin/verbshare-plugin";
    std::optional<Process> old_agent(std::in_place, agent_command(release), environment());
    std::optional<PluginProcess> old_plugin(std::in_place, old_plugin_command);
    std::list<std::pair<Container, std::unique_ptr<Process>>> running;
    const auto add_a_pod_and_join_all = [&](PluginProcess& serving) {
        ASSERT_TRUE(becomes_ready(serving));
        await_healthy(8);
        await_healthy(2, kVar);
        const Container container = admit(random_name(), 2, running.size() < 2 ? 1 : 0);
        must(pods.start(container));
        running.emplace_back(container, hold(container));
        for (const auto& pod : running) {
            ScriptedHolder(inside(pod.first)).does({"open", "check"});
        }
    };
    add_a_pod_and_join_all(*old_plugin);

    Process& new_agent = next_agent(2);
    PluginProcess& new_plugin = next_plugin(2);
    ASSERT_TRUE(becomes_ready(new_plugin));
    EXPECT_EQ(serving_agent(), old_agent->pid());
    old_agent->stop(SIGTERM);
    old_plugin->stop(SIGTERM);
    await_serving(new_plugin);
    add_a_pod_and_join_all(new_plugin);

    new_agent.stop(SIGTERM);
    new_plugin.stop(SIGTERM);
    old_agent.emplace(agent_command(release), environment());
    old_plugin.emplace(old_plugin_command);
    add_a_pod_and_join_all(*old_plugin);
    for (const auto& [container, holder] : running) {
        must(pods.start(container));
        EXPECT_EQ(holder->stop(SIGTERM), 0) << holder->output();
    }
}

TEST_F(PodTakeOver, APodIsNamedThoughItsStartWasSkippedAndPodResourcesRefusedAtFirst) {
    boot_pod();
    for (const std::string name : {"first", "second"}) {
        kubelet.set_pod_resources(Kubelet::PodResources::kRefused);
        const int refusals = kubelet.pod_list_refusals();
        const auto holder = hold(admit(name, 2));
        ASSERT_TRUE(eventually([&] { return kubelet.pod_list_refusals() > refusals; }));
        kubelet.set_pod_resources(Kubelet::PodResources::kServed);
        EXPECT_TRUE(eventually([&] { return shows('"' + name + '"'); }));
    }
}

}  // namespace
}  // namespace verbshare::test
