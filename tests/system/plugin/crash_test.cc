#include <future>
#include <random>
#include <thread>

#include "tests/system/plugin/with_agent.h"

namespace verbshare::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::SizeIs;

enum Victims { kPlugin = 1, kAgent = 2, kKubelet = 4, kAll = 7 };

// Beside the container under test, another holds a lease and moves data throughout.
class Crash : public WithAgent, public testing::WithParamInterface<Victims> {
protected:
    void SetUp() override {
        boot();
        listed = kubelet.advertised(kTd).healthy();
        const Container container = admit("bystander", 1);
        must(pods.start(container));
        bystander = hold(container);
        ASSERT_TRUE(settles());
        baseline = sim().books("mlx5_0");
    }

    void TearDown() override {
        if (bystander) {
            EXPECT_EQ(bystander->stop(SIGTERM), 0) << bystander->output();
        }
    }

    // The kubelet runs in this process: it is stopped with its calls and streams cut.
    void kill_victims() {
        if ((GetParam() & kPlugin) != 0) plugin->stop(SIGKILL);
        if ((GetParam() & kAgent) != 0) agent().stop(SIGKILL);
        if ((GetParam() & kKubelet) != 0) kubelet.stop();
    }

    void revive_victims() {
        std::array order{kPlugin, kAgent, kKubelet};
        std::ranges::shuffle(order, random);
        for (const Victims victim : order) {
            if ((GetParam() & victim) == 0) continue;
            if (victim == kAgent) start_agent();
            if (victim == kKubelet) kubelet.start();
            if (victim == kPlugin) {
                plugin = std::make_unique<PluginProcess>(plugin_command(state(), kubelet));
            }
        }
        ASSERT_TRUE(eventually([&] { return plugin->get("/readyz").status == 200; }));
        must(kubelet.await(kVar));
        EXPECT_EQ(must(kubelet.await(kTd)).healthy(), listed);
    }

    void crash() {
        kill_victims();
        revive_victims();
    }

    // Runs `step`, and crashes at a random moment of it.
    template <typename Step>
    auto crash_during(std::chrono::microseconds longest, Step step) {
        auto running = std::async(std::launch::async, step);
        std::this_thread::sleep_for(1us * (random() % longest.count()));
        crash();
        return running.get();
    }

    // Whether only the bystander's lease is left, and the stock is full.
    bool settles() {
        return eventually([&] {
            const pb::Status now = status();
            return now.leases_size() == 1 && now.leases(0).findings().empty() &&
                   now.devices(0).stock_pages() == now.devices(0).wanted_pages() &&
                   now.devices(0).stock_vars() == now.devices(0).wanted_vars();
        });
    }

    void expect_nothing_leaked() {
        EXPECT_TRUE(settles()) << status().DebugString();
        EXPECT_TRUE(eventually([&] { return sim().books("mlx5_0") == baseline; }));
        EXPECT_EQ(sim().books("mlx5_0"), baseline);
        EXPECT_FALSE(exists(state().set_aside()));
    }

    std::mt19937 random{seed()};
    Ids listed;
    Counts baseline;
    std::unique_ptr<Process> bystander;
};

TEST_P(Crash, AfterEveryStepOfAContainersLifeLosesNothing) {
    const Container container = admit("kv-0", 3, 1);
    crash();
    must(kubelet.pre_start(kTd, container.ids.at(kTd)));
    crash();
    must(kubelet.pre_start(kVar, container.ids.at(kVar)));
    crash();
    auto holder = hold(container);
    EXPECT_THAT(holder->output(), HasSubstr("with 3 TD and 1 VAR units"));
    crash();
    const Outcome joined = run({program("verbshare-hello"), "--threads=1"}, inside(container));
    EXPECT_EQ(joined.status, 0) << joined.output;
    EXPECT_THAT(status().leases(), SizeIs(2));

    // The container ends while they are away, and is restarted.
    kill_victims();
    EXPECT_EQ(holder->stop(SIGTERM), 0) << holder->output();
    revive_victims();
    must(pods.start(container));
    holder = hold(container);
    holder->stop(SIGKILL);
    pods.remove("kv-0");
    crash();
    expect_nothing_leaked();
}

TEST_P(Crash, InTheMiddleOfAStepFailsAtMostThatStep) {
    for (int round = 0; round < rounds(2, 100); ++round) {
        SCOPED_TRACE("round " + std::to_string(round) + " of seed " + std::to_string(seed()));
        const Pod wanted{"kv-0", {{.limits = {{kTd, 7}, {kVar, 2}}}}};
        // A pod whose admission fails is replaced, and a start that fails is tried again.
        auto pod = crash_during(4ms, [&] { return pods.admit(wanted); });
        const Container container = must(pod ? std::move(pod) : pods.admit(wanted)).containers[0];
        if (!crash_during(10ms, [&] { return pods.start(container); })) must(pods.start(container));
        EXPECT_THAT(crash_during(20ms, [&] { return hello(container); }),
                    HasSubstr("with 7 TD and 2 VAR units"));
        pods.remove("kv-0");
        expect_nothing_leaked();
    }
}

std::string name_of(const testing::TestParamInfo<Victims>& test) {
    const std::map<Victims, std::string> names{
        {kPlugin, "Plugin"}, {kAgent, "Agent"}, {kKubelet, "Kubelet"}, {kAll, "All"}};
    return names.at(test.param);
}

INSTANTIATE_TEST_SUITE_P(Of, Crash, testing::Values(kPlugin, kAgent, kKubelet, kAll), name_of);

}  // namespace
}  // namespace verbshare::test
