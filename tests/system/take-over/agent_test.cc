// One agent takes over from another.

#include <sys/stat.h>

#include <random>

#include "proto/take_over.h"
#include "proto/unit.h"
#include "tests/system/take-over/upgraded_node.h"

namespace verbshare::test {
namespace {

class AgentTakeOver : public UpgradedNode {
protected:
    // The ID and the state of each.
    std::set<std::string> leases() const {
        std::set<std::string> all;
        const pb::Status now = status();
        for (const pb::LeaseStatus& lease : now.leases()) {
            all.insert(lease.id() + " " + lease.state());
        }
        return all;
    }

    // On a drained NIC, where no probe can take a page and free it again.
    int64_t pages_ever_freed() const { return sim().commands(kFirstNic)["DEALLOC_UAR"]; }

    // Plays a new agent for so many steps of the protocol.
    struct Played {
        ControlClient connection;
        std::vector<Fd> fds;
        bool has_lock = false;
    };
    Played play_successor(int steps) const {
        Played played{must(ControlClient::connect(state()))};
        const int socket = played.connection.fd();
        pb::Request request;
        request.mutable_take_over();
        if (--steps < 0) return played;
        must(played.connection.call(request, std::chrono::seconds(60)));
        if (--steps < 0) return played;
        must(send_with_fds(socket, TakeOverOptions{.generation = 2}.claim()));
        for (pb::Answer answer; --steps >= 0;) {
            if (answer.has_all_sent()) must(send_with_fds(socket, pb::Claim()));
            wait_for_peer(socket);
            std::ranges::move(must(receive_with_fds(socket, answer)),
                              std::back_inserter(played.fds));
            played.has_lock = answer.has_lock();
            if (answer.has_busy()) break;
        }
        return played;
    }
};

TEST_F(AgentTakeOver, FreesNoPageUnderAnOverUser) {
    boot_agent({"--uars", "64", "--vars", "4"});
    const Environment running = new_container(2, 1);
    const Environment about_to_open = new_container(3, 1);
    ScriptedHolder holder(running);
    holder.does({"open", "start-traffic"});
    const OverUser greedy(new_container(1));
    const std::set<std::string> leases_before = leases();
    const int64_t freed = pages_ever_freed();
    const Lines offered = offers();

    Process* old = &agent();
    for (int generation = 2; generation < 2 + rounds(3, 20); ++generation) {
        Process& next = upgrade_agent(generation);
        ASSERT_TRUE(old->says("stood down"));
        EXPECT_EQ(run({program("verbsharectl"), "--state-dir", state().root, "ping"}).status, 0);
        EXPECT_EQ(std::exchange(old, &next)->stop(SIGTERM), 0);
        EXPECT_EQ(serving_agent(), next.pid());
        EXPECT_EQ(leases(), leases_before);
        EXPECT_EQ(offers(), offered);
    }
    EXPECT_EQ(greedy.caught(), 0);
    EXPECT_EQ(pages_ever_freed(), freed);
    EXPECT_THAT(status().DebugString(), HasSubstr("over-use"));
    EXPECT_TRUE(holder.traffic_goes_on());
    EXPECT_EQ(ScriptedHolder(running).does({"open", "write"}).ask("pd-number"),
              holder.ask("pd-number"));
    ScriptedHolder(about_to_open).does({"open", "write"});
}

TEST_F(AgentTakeOver, GetsALeaseThatNoHolderHandsBack) {
    boot_agent();
    const Counts baseline = sim().books(kFirstNic);
    const Environment container = new_container(4, 1);
    ScriptedHolder frozen(container);
    const std::string pd = frozen.does({"open"}).ask("pd-number");
    kill(frozen.process().pid(), SIGSTOP);
    upgrade_agent(2);
    ScriptedHolder sibling(container);
    EXPECT_EQ(sibling.does({"open", "start-traffic"}).ask("pd-number"), pd);
    const int64_t qps = sim().books(kFirstNic)["qp"];
    sibling.process().stop();
    // The agent sweeps by the owners file that came with the lease.
    EXPECT_TRUE(eventually([&] { return sim().books(kFirstNic)["qp"] < qps; }));
    frozen.process().stop();
    EXPECT_TRUE(eventually([&] { return at_rest() && sim().books(kFirstNic) == baseline; }));
}

TEST_F(AgentTakeOver, GetsMoreFdsThanOneMessageCarries) {
    boot_agent({"--uars", "1024"}, "pools: [{resourceName: mlx5, threadDomains: 256, vars: 0}]");
    Environment last;
    for (int count = 0; count < 256; ++count) {
        last = new_container(1);
    }
    const std::set<std::string> before = leases();
    upgrade_agent(2);
    EXPECT_EQ(leases(), before);
    ScriptedHolder(last).does({"open", "write"});
}

TEST_F(AgentTakeOver, LeavesALeaseAloneWhoseRecordWasRemoved) {
    boot_agent();
    const std::vector<std::string> ids = units(pb::UNIT_KIND_TD, 0, 2);
    const Path grant = allocate(ids);
    ScriptedHolder holder(container({grant}));
    holder.does({"open", "start-traffic"});
    remove_tree(grant / kGrantRecordFile);
    ASSERT_TRUE(agent().says("grant put back"));
    upgrade_agent(2);
    // A drain of abandoned leases comes before this one's.
    ScriptedHolder(container({allocate(units(pb::UNIT_KIND_TD, 2, 1))})).does({"open", "close"});
    EXPECT_TRUE(eventually([&] { return at_rest(); }));
    EXPECT_TRUE(holder.traffic_goes_on());
}

TEST_F(AgentTakeOver, AnswersTheRequestsThatWereOnTheirWay) {
    boot_agent();
    const Counts baseline = sim().books(kFirstNic);
    std::list<ScriptedHolder> holders;
    for (int count = 0; count < 3; ++count) {
        holders.emplace_back(new_container(2, count % 2));
    }
    std::mt19937 random(seed());
    for (int generation = 2; generation < 2 + rounds(4, 100); ++generation) {
        Process& next = next_agent(generation);
        while (next.running() && next.output().find("agent ready") == std::string::npos) {
            for (ScriptedHolder& holder : holders) {
                holder.tell("open");
            }
            for (ScriptedHolder& holder : holders) {
                ASSERT_EQ(holder.hear(), "ok");
                if (random() % 2 == 0) holder.does({"write"});
                holder.does({"close"});
            }
        }
        ASSERT_THAT(next.output(), HasSubstr("took over"));
    }
    EXPECT_TRUE(eventually([&] { return at_rest() && sim().books(kFirstNic) == baseline; }));
}

TEST_F(AgentTakeOver, OneThatCannotStartLeavesTheOldOneServing) {
    boot_agent();
    const Outcome unasked = run(agent_command(), environment());
    EXPECT_EQ(unasked.status, 1);
    EXPECT_THAT(unasked.output, HasSubstr("pass --take-over"));
    for (const std::string option : {"--device-dir", "--sysfs"}) {
        Process& blind = next_agent(2, {option, scratch().path()});
        EXPECT_EQ(blind.wait(), 1);
        EXPECT_THAT(blind.output(), HasSubstr(option + " is right"));
    }
    set_config("pools: [{resourceName: mlx5, threadDomain: 8}]");
    EXPECT_EQ(next_agent(2).wait(), 1);
    EXPECT_EQ(serving_agent(), agent().pid());
    EXPECT_TRUE(moves_data(units(pb::UNIT_KIND_TD, 0, 2)));
}

TEST_F(AgentTakeOver, OneThatIsLeftADeviceThatItCannotOpenSaysSo) {
    boot_agent();
    Process& blind = next_agent(0, {"--device-dir", scratch().path()});
    ASSERT_TRUE(blind.says("waiting for the running agent"));
    agent().stop(SIGTERM);
    ASSERT_TRUE(blind.says("agent ready"));
    EXPECT_EQ(device(kFirstNic).fault().reason(), "unusable");
}

TEST_F(AgentTakeOver, OneThatIsStoppedBeforeItHasFoundItsDevicesHandsThemBack) {
    boot_agent();
    new_container(2, 1);
    const std::set<std::string> before = leases();
    // Its scan waits for ever at this file.
    const Path slow_sysfs = scratch() / "sys";
    const Path pipe = slow_sysfs / "module/ib_core/parameters/netns_mode";
    create_directories(pipe.parent_path());
    create_directory_symlink(sim().sysfs() / "class", slow_sysfs / "class");
    ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
    Process& slow = next_agent(2, {"--sysfs", slow_sysfs});
    ASSERT_TRUE(agent().says("waiting for the running agent"));
    EXPECT_FALSE(status().ready());
    EXPECT_EQ(slow.stop(SIGTERM), 0);
    ASSERT_TRUE(says_times(agent(), "agent ready", 2));
    EXPECT_EQ(leases(), before);
}

TEST_F(AgentTakeOver, OneThatDiesAtAnyStepLeavesTheOldOneServing) {
    boot_agent({"--uars", "64", "--vars", "4"});
    const Environment container = new_container(2, 1);
    ScriptedHolder holder(container);
    holder.does({"open", "start-traffic"});
    // It has connected; asked; claimed; received the book; heard that there is no other.
    constexpr int kStepsBeforeTheLock = 4;
    {
        const OverUser greedy(new_container(1));
        const std::set<std::string> before = leases();
        for (int steps = 0; steps <= kStepsBeforeTheLock; ++steps) {
            play_successor(steps);
            EXPECT_EQ(leases(), before) << steps;
            ScriptedHolder(container).does({"open", "write"});
        }
        // One that stalls is given up on.
        const Played stalled = play_successor(kStepsBeforeTheLock);
        EXPECT_EQ(leases(), before);
        EXPECT_EQ(greedy.caught(), 0);
        EXPECT_THAT(agent().output(), Not(HasSubstr("stood down")));
    }

    // With the lock its death is a crash, after which the old agent starts afresh.
    ASSERT_TRUE(eventually([&] { return play_successor(kStepsBeforeTheLock + 1).has_lock; }));
    ASSERT_TRUE(says_times(agent(), "agent ready", 2));
    ScriptedHolder(container).does({"open", "write"});
    EXPECT_TRUE(holder.traffic_goes_on());
}

TEST_F(AgentTakeOver, StartsAfreshIfTheOldOneDiesFirst) {
    boot_agent();
    const Environment container = new_container(2);
    ScriptedHolder holder(container);
    holder.does({"open", "start-traffic"});
    kill(agent().pid(), SIGSTOP);
    Process& next = next_agent(2);
    ASSERT_TRUE(next.says("cannot take over yet"));
    agent().stop();
    ASSERT_TRUE(next.says("agent ready"));
    ScriptedHolder(container).does({"open", "write"});
    EXPECT_TRUE(holder.traffic_goes_on());
}

TEST_F(AgentTakeOver, FollowsItsOwnConfig) {
    const std::string other = "0000:00:11.0";
    start_simulator({.nics = {"--devices", "2"}});
    const int64_t unreserved = sim().books(other)["uar"];
    set_config(kUpgradedPool);
    start_agent();
    const Environment container = new_container(8);

    set_config(
        "pools: [{resourceName: mlx5, threadDomains: 4, vars: 0, selectors: {pciAddresses: ['" +
        kFirstNic + "']}}]");
    upgrade_agent(2);
    EXPECT_EQ(offers(), Lines{"rdma/mlx5-td " + kFirstNic + " 4"});
    EXPECT_TRUE(eventually([&] { return sim().books(other)["uar"] == unreserved; }));
    EXPECT_EQ(sim().books(kFirstNic)["var"], 0);
    EXPECT_EQ(ScriptedHolder(container).does({"open"}).ask("count-tds"), "16");

    set_config("pools: [{resourceName: mlx5, threadDomains: 16, vars: 0}]");
    upgrade_agent(3);
    EXPECT_TRUE(
        comes_to_offer({"rdma/mlx5-td " + kFirstNic + " 16", "rdma/mlx5-td " + other + " 16"}));
}

TEST_F(AgentTakeOver, KeepsADevicePaused) {
    boot_agent();
    const Environment container = new_container(2);
    ScriptedHolder holder(container);
    holder.does({"open", "start-traffic"});
    pb::Request request;
    request.mutable_pause()->set_paused(true);
    must(call(request));
    const int64_t pages = sim().books(kFirstNic)["uar"];
    upgrade_agent(2);
    EXPECT_EQ(device(kFirstNic).fault().reason(), "paused");
    EXPECT_LE(sim().books(kFirstNic)["uar"], pages);
    request.mutable_pause()->set_paused(false);
    must(call(request));
    ScriptedHolder(container).does({"open", "write"});
    EXPECT_TRUE(holder.traffic_goes_on());
}

TEST_F(AgentTakeOver, IsNotHeldUpByADeviceThatHangs) {
    boot_agent({"--devices", "2"});
    const Lines offered = offers();
    const std::vector<std::string> elsewhere{unit_id("0000:00:11.0", pb::UNIT_KIND_TD, 0)};
    const Environment ready = container({allocate(elsewhere)});
    must(start(elsewhere));
    const std::set<std::string> before = leases();
    ScriptedHolder stuck(container({allocate(units(pb::UNIT_KIND_TD, 0, 2))}));
    sim().fault(kFirstNic, "hang");
    stuck.tell("open");
    ASSERT_TRUE(eventually([&] { return sim().calls(kFirstNic)["stalled"] > 0; }));

    upgrade_agent(2);
    EXPECT_THAT(agent().output(), HasSubstr("a device that hangs is not handed over"));
    EXPECT_EQ(leases(), before);
    ScriptedHolder(ready).does({"open", "write"});
    sim().fault(kFirstNic, "unhang");
    EXPECT_TRUE(comes_to_offer(offered));
}

TEST_F(AgentTakeOver, DropsWhatAResetHasEnded) {
    boot_agent();
    const Lines offered = offers();
    const Environment container = new_container(2, 1);
    Process& older = next_agent(0);
    ASSERT_TRUE(older.says("waiting for the running agent"));
    // It finds the reset and the signal together, and so hands over contexts that have ended.
    kill(agent().pid(), SIGSTOP);
    kill(agent().pid(), SIGTERM);
    sim().fault(kFirstNic, "fatal");
    kill(agent().pid(), SIGCONT);
    ASSERT_TRUE(older.says("agent ready"));
    EXPECT_TRUE(comes_to_offer(offered));
    ScriptedHolder(container).does({"open", "write"});
}

TEST_F(AgentTakeOver, StillListsALeaseThatAResetEndedUnderItsHolder) {
    boot_agent();
    ScriptedHolder holder(new_container(2));
    holder.does({"open"});
    sim().fault(kFirstNic, "fatal");
    const auto lists_it = [&] {
        return std::ranges::count(status().leases(), "reset", &pb::LeaseStatus::state) == 1;
    };
    ASSERT_TRUE(eventually(lists_it));
    upgrade_agent(2);
    EXPECT_TRUE(eventually(lists_it));
}

TEST_F(AgentTakeOver, AnOlderPodsAgentWaitsAndARollbackFreesNoPage) {
    boot_agent({"--uars", "64", "--vars", "4"});
    const Environment container = new_container(2, 1);
    const OverUser greedy(new_container(1));
    const int64_t freed = pages_ever_freed();
    Process& newer = upgrade_agent(2);
    agent().stop();

    Process& restarted = next_agent(1);
    ASSERT_TRUE(restarted.says("waiting for the running agent"));
    EXPECT_EQ(serving_agent(), newer.pid());
    EXPECT_EQ(newer.stop(SIGTERM), 0);
    ASSERT_TRUE(restarted.says("agent ready"));
    EXPECT_EQ(greedy.caught(), 0);
    EXPECT_EQ(pages_ever_freed(), freed);
    ScriptedHolder(container).does({"open", "write"});
}

TEST_F(AgentTakeOver, OneThatStoodDownServesItsOwnConfigAgainIfItsSuccessorCrashes) {
    start_simulator();
    set_config(kUpgradedPool);
    start_agent({"--config-copy", scratch() / "copy.yaml"});
    const Lines offered = offers();
    set_config("pools: [{resourceName: mlx5, threadDomains: 4, vars: 0}]");
    Process& newer = upgrade_agent(2);
    ASSERT_TRUE(agent().says("stood down"));
    EXPECT_EQ(must(read_file("/proc/" + std::to_string(agent().pid()) + "/comm", 64)),
              "verbshare-agent\n");
    newer.stop();
    ASSERT_TRUE(says_times(agent(), "agent ready", 2));
    EXPECT_EQ(offers(), offered);
    upgrade_agent(2);
    EXPECT_TRUE(says_times(agent(), "stood down", 2));
}

}  // namespace
}  // namespace verbshare::test
