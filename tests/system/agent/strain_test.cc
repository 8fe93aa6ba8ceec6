// The agent has many containers, or the system denies it something.

#include <sys/resource.h>
#include <sys/stat.h>

#include <list>

#include "base/unix_socket.h"
#include "tests/support/raw_client.h"
#include "tests/system/agent/simulated_node.h"

namespace verbshare::test {
namespace {

class Strain : public SimulatedNode {
protected:
    Strain()
        : SimulatedNode({"--uars", "512"},
                        "pools: [{resourceName: mlx5, threadDomains: 160, vars: 0}]") {
        node.start_agent();
    }

    size_t agent_threads() const {
        return list_directory(Path("/proc") / std::to_string(node.agent().pid()) / "task").size();
    }

    SystemFaults& faults = node.agent_faults();
};

TEST_F(Strain, ManyContainersEndTogetherOnAFewThreads) {
    // The loop's, the supervisor's, and one for each kind of Worker.
    faults.thread_limit = 4;
    std::list<RawClient> clients;
    for (uint32_t index = 0; index < 150; ++index) {
        const Path grant = node.allocate(tds(index, 1));
        must(node.start(tds(index, 1)));
        clients.emplace_back(grant).send_open();
        must(clients.back().receive());
    }
}

TEST_F(Strain, WithNoThreadTheUnitsAreUnhealthyForThatReasonAndThenRecover) {
    const Environment container = node.container({node.allocate(tds(0, 1))});
    faults.thread_limit = 1;
    ASSERT_TRUE(eventually([&] { return agent_threads() == 2; }));
    EXPECT_THAT(ScriptedHolder(container).ask("open"), HasSubstr("raise its limit of pids"));
    EXPECT_TRUE(fault_becomes("unusable"));
    faults.thread_limit = 0;
    EXPECT_TRUE(fault_becomes(""));
    ScriptedHolder(container).does({"open", "write"});
}

TEST_F(Strain, LocksThatCannotBeReadCostATenantNothing) {
    const Environment container = node.new_container(2);
    ScriptedHolder holder(container);
    holder.does({"open", "start-traffic"});
    faults.locks_unreadable = true;
    // Each open looks for the lease's holders.
    EXPECT_EQ(ScriptedHolder(container).does({"open"}).ask("pd-number"), holder.ask("pd-number"));
    EXPECT_TRUE(holder.traffic_goes_on());
    faults.locks_unreadable = false;
}

TEST_F(Strain, ANewAgentThatCannotReadLocksOffersNothingUntilItCan) {
    const Environment container = node.new_container(2);
    ScriptedHolder holder(container);
    holder.does({"open", "start-traffic"});
    node.agent().stop();
    faults.locks_unreadable = true;
    node.start_agent();
    EXPECT_TRUE(fault_becomes("unusable"));
    faults.locks_unreadable = false;
    EXPECT_TRUE(fault_becomes(""));
    EXPECT_EQ(ScriptedHolder(container).does({"open"}).ask("pd-number"), holder.ask("pd-number"));
}

TEST_F(Strain, AGrantThatCanBeReadOnlyLaterKeepsItsLease) {
    const Path grant = node.allocate(tds(0, 2));
    const Environment container = node.container({grant});
    ScriptedHolder holder(container);
    holder.does({"open", "start-traffic"});
    node.agent().stop();
    // The agent has no capability that would let it read the file all the same.
    chmod((grant / kGrantRecordFile).c_str(), 0);
    node.start_agent();
    EXPECT_TRUE(node.agent().says("cannot read a grant yet"));
    chmod((grant / kGrantRecordFile).c_str(), 0444);
    EXPECT_EQ(ScriptedHolder(container).does({"open"}).ask("pd-number"), holder.ask("pd-number"));
    EXPECT_TRUE(holder.traffic_goes_on());
}

TEST(NoFds, AreNotTakenForADeviceThatHasGone) {
    Node node({.nics = {"--devices", "2"},
               .config = "pools: [{resourceName: p, threadDomains: 4, vars: 0}]"});
    node.start_agent();
    node.sim().fault("mlx5_1", "unbind");
    ASSERT_TRUE(
        node.comes_to_offer({"rdma/p-td 0000:00:10.0 4", "rdma/p-td 0000:00:11.0 4, 4 absent"}));
    rlimit limit{};
    ASSERT_EQ(prlimit(node.agent().pid(), RLIMIT_NOFILE, nullptr, &limit), 0);
    const rlimit none{3, limit.rlim_max};
    ASSERT_EQ(prlimit(node.agent().pid(), RLIMIT_NOFILE, &none, nullptr), 0);
    node.sim().fault("mlx5_1", "bind");
    EXPECT_TRUE(node.agent().says("cannot read sysfs"));
    ASSERT_EQ(prlimit(node.agent().pid(), RLIMIT_NOFILE, &limit, nullptr), 0);
    EXPECT_TRUE(node.comes_to_offer({"rdma/p-td 0000:00:10.0 4", "rdma/p-td 0000:00:11.0 4"}));
}

TEST_F(Strain, OpensThatWereGivenUpDuringAHangAreNeverCarriedOut) {
    const Path grant = node.allocate(tds(0, 1));
    const Environment next = node.container({node.allocate(tds(1, 1))});
    node.status();
    const int64_t contexts = sim.calls(kNic)["get-context"];
    sim.fault(kNic, "hang");
    for (int retry = 0; retry < 200; ++retry) {
        RawClient(grant).send_open();
    }
    // The agent takes a grant's connections in order.
    const RawClient last(grant);
    last.send({.grant_count = 0}, {});
    ASSERT_EQ(last.receive().code(), EPROTO);
    node.status();
    sim.fault(kNic, "unhang");
    ASSERT_TRUE(eventually([&] { return node.at_rest() && !node.device(kNic).has_fault(); }));
    ScriptedHolder(next).does({"open"});
    EXPECT_LE(sim.calls(kNic)["get-context"] - contexts, 2);
}

TEST_F(Strain, AnOpenOutlastsItsUsersFdsInFlight) {
    const Environment container = node.new_container(1);
    std::array<int, 2> pair{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair.data()), 0);
    const Fd sender(pair[0]);
    const Fd receiver(pair[1]);
    const Fd null = must(open_file("/dev/null", O_RDONLY));
    must(send_message(sender.get(), bytes_of(pair), std::vector(200, null.get())));

    // Root is exempt from the limit until it has dropped its capabilities.
    Command hello{"prlimit", "--nofile=100:", program("verbshare-hello")};
    if (geteuid() == 0)
        hello.insert(hello.begin(), {"setpriv", "--bounding-set=-all", "--inh-caps=-all"});
    EXPECT_THAT(run(hello, impatient(container)).output,
                AllOf(HasSubstr("no lease after 300 ms"), HasSubstr("fds in flight")));
    ScriptedHolder(container).does({"open"});
}

TEST_F(Strain, AStepOfTheWallClockChangesNoAge) {
    ScriptedHolder leaver(node.new_container(1));
    leaver.does({"open", "keep-fd", "close"});
    ASSERT_TRUE(node.agent().says("lease draining"));
    faults.clock_step_seconds = 48 * 3600;
    const int64_t since = node.status().leases(0).since_unix_seconds();
    EXPECT_NEAR(since, std::time(nullptr) + faults.clock_step_seconds, 3600);
}

TEST(AbsentDevice, IsForgottenAfterADayThoughPausedAndNotForAStepOfTheClock) {
    Node node({.nics = {"--devices", "2"},
               .config = "pools: [{resourceName: p, threadDomains: 4, vars: 0}]"});
    SystemFaults& faults = node.agent_faults();
    node.start_agent();
    pb::Request pause;
    pause.mutable_pause()->set_device("mlx5_0");
    pause.mutable_pause()->set_paused(true);
    must(node.call(pause));
    node.sim().fault("mlx5_0", "unbind");
    const auto absent_since = [&] {
        return node.inventory().resources(0).offers(0).absent_since_unix_seconds();
    };
    ASSERT_TRUE(eventually([&] { return absent_since() > 0; }));

    // Another device's going and coming makes the agent look again.
    faults.clock_step_seconds = 48 * 3600;
    node.sim().fault("mlx5_1", "unbind");
    ASSERT_TRUE(node.comes_to_offer(
        {"rdma/p-td 0000:00:10.0 4, 4 paused", "rdma/p-td 0000:00:11.0 4, 4 absent"}));
    node.sim().fault("mlx5_1", "bind");
    ASSERT_TRUE(
        node.comes_to_offer({"rdma/p-td 0000:00:10.0 4, 4 paused", "rdma/p-td 0000:00:11.0 4"}));

    // Between two agents, the wall clock is all there is.
    node.agent().stop();
    faults.clock_step_seconds += 25 * 3600;
    node.start_agent();
    EXPECT_TRUE(node.comes_to_offer({"rdma/p-td 0000:00:11.0 4"}));
    EXPECT_THAT(node.inventory().paused(), testing::IsEmpty());
}

TEST(ManyLeases, TurnTheUnitsThatCannotBeBackedUnhealthyBeforeAnyContainerFails) {
    Node node({.nics = {"--uars", "1024", "--vars", "0"},
               .config = "pools: [{resourceName: mlx5, threadDomains: 744, vars: 0}]"});
    // A kubelet admits a burst of pods before it hears of any change.
    constexpr uint32_t kBurst = 50;
    uint32_t started = 0;
    while (true) {
        ASSERT_TRUE(eventually([&] {
            const pb::Offer offer = node.inventory().resources(0).offers(0);
            const pb::Status status = node.status();
            const uint32_t shared_pages = std::clamp(started + 64, 256U, 744U);
            return status.devices(0).wanted_pages() + 2 * started == 744 + shared_pages &&
                   static_cast<uint32_t>(offer.unhealthy_size()) == status.units(0).unhealthy();
        })) << started;
        const uint32_t burst = std::min(kBurst, node.status().units(0).free());
        if (burst == 0) break;
        for (const std::string& unit : node.units(pb::UNIT_KIND_TD, started, burst)) {
            node.allocate({unit});
            must(node.start({unit}));
        }
        started += burst;
    }
    EXPECT_GE(started, 500);
    EXPECT_EQ(node.status().devices(0).fault().reason(), "too_many_leases");
}

}  // namespace
}  // namespace verbshare::test
