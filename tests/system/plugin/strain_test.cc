#include <sys/socket.h>

#include <future>
#include <thread>

#include "base/unix_socket.h"
#include "proto/control_channel.h"
#include "tests/system/plugin/with_agent.h"

namespace verbshare::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::IsEmpty;

class Strain : public WithAgent {
protected:
    // Replaces the plugin with one that the result affects. The agent is spared.
    SystemFaults& start_faulty_plugin() {
        SystemFaults& faults = agent_faults();
        const int before = kubelet.advertised(kTd).registrations;
        Environment variables = environment();
        variables["LD_PRELOAD"] = test_program("libsystem-faults.so");
        variables[SystemFaults::kVariable] = scratch() / "faults";
        Command command = plugin_command(state(), kubelet);
        command.emplace_back("--agent-grace=5");
        plugin.reset();
        plugin = std::make_unique<PluginProcess>(command, variables);
        must(kubelet.await(kTd, [&](const Advertised& now) { return now.registrations > before; }));
        must(kubelet.await(kVar));
        return faults;
    }
};

TEST_F(Strain, StepsOfTheWallClockEndNoGrantAndStretchNoTimer) {
    boot();
    SystemFaults& faults = start_faulty_plugin();
    for (const int64_t step : {86400, -86400}) {
        faults.clock_step_seconds = 0;
        const Pod pod = must(pods.admit({std::to_string(step),
                                         {{.name = "init", .limits = {{kTd, 2}}, .init = true},
                                          {.name = "main", .limits = {{kTd, 1}}}}}));
        faults.clock_step_seconds = step;
        kubelet.stop();
        kubelet.start();
        await_healthy(8);
        // As a third container of the pod would. By the wall clock it is a day apart.
        must(kubelet.allocate(kTd, {pod.containers[0].ids.at(kTd).back()}));
        must(pods.start(pod.containers[0]));
        EXPECT_THAT(hello(pod.containers[0]), HasSubstr("with 2 TD"));
        EXPECT_THAT(list_directory(state().over()), IsEmpty());
    }
    agent().stop();
    faults.clock_step_seconds -= 86400;
    await_healthy(0);
}

TEST_F(Strain, ARegistrationThatGetsNoThreadSaysSoAndIsTriedAgain) {
    boot();
    SystemFaults& faults = start_faulty_plugin();
    faults.thread_limit = 1;
    kubelet.stop();
    kubelet.start();
    EXPECT_TRUE(plugin->says("raise the plugin's limit on processes"));
    EXPECT_EQ(plugin->get("/readyz").status, 503);
    faults.thread_limit = 0;
    await_healthy(8);
    must(pods.start(admit("after", 1)));
}

TEST_F(Strain, StartsThatWaitAreBoundedAndHoldUpNoAllocate) {
    boot();
    const Ids ids = admit("waits", 1).ids.at(kTd);
    agent().stop();
    std::atomic<int> refused = 0;
    std::vector<std::future<void>> starts;
    while (starts.size() < 260) {
        starts.push_back(std::async(std::launch::async, [&] {
            if (message_of(kubelet.pre_start(kTd, ids)).find("starting already") !=
                std::string::npos)
                ++refused;
        }));
    }
    EXPECT_TRUE(eventually([&] { return refused == 4; }));
    admit("next", 1);
    EXPECT_EQ(plugin->get("/healthz").status, 200);
    plugin.reset();
}

// Answers as 0.1.0's does, until it is destroyed.
class OlderAgent {
public:
    explicit OlderAgent(const StateDir& state)
        : listener_(must(listen_unix(state.control_socket().c_str(), SOCK_STREAM, 0600))),
          thread_([this] {
              while (const Fd client{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)})
                  answer(client);
          }) {}
    ~OlderAgent() { shutdown(listener_.get(), SHUT_RDWR); }

private:
    static void answer(const Fd& client) {
        std::string bytes(1 << 16, '\0');
        bytes.resize(std::max<ssize_t>(0, recv(client.get(), bytes.data(), bytes.size(), 0)));
        pb::Request request;
        if (!must(take_frame(bytes, request))) return;
        pb::Reply reply;
        reply.mutable_status()->set_ready(true);
        if (request.has_inventory() || request.has_use()) reply.set_error(ENOSYS);
        if (request.has_start()) reply.set_error(EINVAL);
        bytes = frame(reply);
        send(client.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    }

    Fd listener_;
    std::jthread thread_;
};

TEST_F(WithAgent, BesideAnOlderAgentStartsWaitForTheUpgradeAndSayWhy) {
    const std::string why = "the agent is older than plugin";
    boot({}, kSmallPool, {"--agent-grace=1"});
    const Container container = admit("kv-0", 2);
    agent().stop();
    {
        const OlderAgent older(state());
        await_healthy(0);
        EXPECT_TRUE(
            eventually([&] { return plugin->get("/readyz").body.find(why) != std::string::npos; }));
        EXPECT_THAT(message_of(kubelet.pre_start(kTd, container.ids.at(kTd), 6s)), HasSubstr(why));
    }
    start_agent();
    await_healthy(8);
    must(pods.start(container));
    hello(container);
}

}  // namespace
}  // namespace verbshare::test
