// The agent is killed under containers, or loses the use of its disk.

#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "tests/support/raw_client.h"
#include "tests/system/agent/simulated_node.h"

namespace verbshare::test {
namespace {

class Restart : public SimulatedNode {
protected:
    Restart()
        : SimulatedNode({"--uars", "512"},
                        "pools: [{resourceName: mlx5, threadDomains: 64, vars: 2}]") {}

    void kill_agent() {
        const int64_t contexts = sim.books(kNic)["uctx"];
        node.agent().stop();
        ASSERT_TRUE(eventually([&] { return sim.books(kNic)["uctx"] < contexts; }));
    }

    void restart() {
        kill_agent();
        node.start_agent();
    }
};

ino_t inode_of(const Path& path) {
    struct stat status {};
    stat(path.c_str(), &status);
    return status.st_ino;
}

TEST_F(Restart, AtEveryStepOfALifeChangesNothing) {
    const std::string offered = node.inventory().DebugString();
    const auto restart_and_compare = [&] {
        restart();
        EXPECT_EQ(node.inventory().DebugString(), offered);
        EXPECT_EQ(sim.books(kNic)["uar"], baseline["uar"]);
        EXPECT_EQ(sim.books(kNic)["var"], baseline["var"]);
    };
    const std::vector<std::string> var = node.units(pb::UNIT_KIND_VAR, 0, 1);
    const Path grant = node.allocate(tds(0, 40));
    const ino_t mounted = inode_of(grant);
    const Environment container = node.container({grant, node.allocate(var)});
    restart_and_compare();
    must(node.start(tds(0, 40), var));
    restart_and_compare();

    ScriptedHolder holder(container);
    holder.does({"open", "start-traffic"});
    restart_and_compare();
    EXPECT_TRUE(holder.traffic_goes_on());
    EXPECT_EQ(node.status().units(0).units(), 64);
    EXPECT_EQ(node.status().units(0).granted(), 40);

    ScriptedHolder sibling(container);
    EXPECT_EQ(sibling.does({"open", "write"}).ask("pd-number"), holder.ask("pd-number"));
    holder.process().stop();
    restart_and_compare();
    sibling.does({"write", "close"});
    restart_and_compare();
    ScriptedHolder(container).does({"open", "write"});
    EXPECT_EQ(inode_of(grant), mounted);
}

TEST_F(Restart, AHolderThatDiedMeanwhileLeavesNothing) {
    ScriptedHolder holder(node.new_container(5, 1));
    holder.does({"open", "start-traffic"});
    kill_agent();
    holder.process().stop();
    node.start_agent();
    EXPECT_EQ(node.status().leases_size(), 0);
}

TEST_F(Restart, AnOpenWaitsForTheAgentUntilItsDeadline) {
    const Environment container = node.container({node.allocate(tds(0, 1))});
    kill_agent();
    ScriptedHolder patient(container);
    patient.tell("open");
    EXPECT_THAT(ScriptedHolder(impatient(container)).ask("open"),
                AllOf(StartsWith("error ETIMEDOUT"), HasSubstr("agent")));
    node.start_agent();
    EXPECT_EQ(patient.hear(), "ok");
}

TEST_F(Restart, AnOpenSaysSoWhenNoHolderCanHandTheLeaseBack) {
    const Environment container = node.new_container(2);
    ScriptedHolder frozen(container);
    frozen.does({"open"});
    kill(frozen.process().pid(), SIGSTOP);
    restart();
    EXPECT_EQ(sim.books(kNic)["uar"], baseline["uar"]);
    EXPECT_THAT(node.status().leases(0).findings(), testing::ElementsAre("awaiting-hand-back"));
    EXPECT_THAT(ScriptedHolder(impatient(container)).ask("open"),
                HasSubstr("handed the lease back"));

    kill(frozen.process().pid(), SIGCONT);
    EXPECT_EQ(ScriptedHolder(container).does({"open"}).ask("pd-number"), frozen.ask("pd-number"));
}

TEST_F(Restart, AnOpenThatWasCutShortDoesNotWaitForItself) {
    RawClient client(node.allocate(tds(0, 2)));
    client.send_open();
    must(client.receive());  // dropped, which leaves the hold as a kill before the reply does
    restart();
    client.reconnect();
    client.send({.grant_count = 1, .timeout_ms = 5000}, {client.record()});
    EXPECT_EQ(client.receive().code(), 0);
}

TEST_F(Restart, AnEarlierPodStillGetsNoNewLease) {
    const Environment earlier = node.new_container(2);
    restart();
    const Environment later = node.container({node.allocate(tds(0, 2))});
    EXPECT_THAT(ScriptedHolder(earlier).ask("open"), HasSubstr("recreate the pod"));
    ScriptedHolder(later).does({"open", "write"});
}

TEST_F(Restart, AResetWhileTheAgentWasAwayGivesAFreshLease) {
    const Environment container = node.new_container(2);
    ScriptedHolder holder(container);
    holder.does({"open"});
    kill_agent();
    sim.fault(kNic, "fatal");
    node.start_agent();
    ScriptedHolder(container).does({"open", "write"});
    EXPECT_THAT(holder.ask("check"), StartsWith("error EIO"));
}

TEST_F(Restart, AStopBySignalLeavesNoSocketAndTheHolderRunning) {
    const Path grant = node.allocate(tds(0, 1));
    ScriptedHolder holder(node.container({grant}));
    holder.does({"open", "start-traffic"});
    EXPECT_EQ(node.agent().stop(SIGTERM), 0);
    EXPECT_THAT(list_directory(grant), testing::ElementsAre("opened", "record"));
    EXPECT_FALSE(std::filesystem::exists(node.state().control_socket()));
    EXPECT_TRUE(holder.traffic_goes_on());
    node.start_agent();
}

// Gives this process, and those that it starts, mounts of their own.
bool enter_mount_namespace() {
    const auto map = [](const char* file, const std::string& line) {
        const auto opened = open_file(file, O_WRONLY);
        return opened && write_all(opened->get(), line);
    };
    const std::string user = std::to_string(geteuid());
    const std::string group = std::to_string(getegid());
    const bool entered =
        unshare(CLONE_NEWNS) == 0 ||
        (unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && map("/proc/self/setgroups", "deny") &&
         map("/proc/self/uid_map", user + " " + user + " 1") &&
         map("/proc/self/gid_map", group + " " + group + " 1"));
    return entered && mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
}

// Takes every block and inode.
void fill_disk(const Path& directory) {
    must(make_directory(directory, 0755));
    const Fd big = must(open_file((directory / "big").c_str(), O_WRONLY | O_CREAT, 0600));
    while (write_all(big.get(), std::string(4096, 'x'))) {
    }
    while (open_file((directory / random_name()).c_str(), O_WRONLY | O_CREAT, 0600)) {
    }
}

TEST(FullDisk, IsReportedAndHarmsNoGrant) {
    if (!enter_mount_namespace()) GTEST_SKIP() << "no mount namespace for a small file system";
    Node node;
    node.agent().stop(SIGTERM);
    const Path disk = node.state().root;
    ASSERT_EQ(mount("tmpfs", disk.c_str(), "tmpfs", 0, "size=64m,nr_inodes=100"), 0);
    node.start_agent();
    const Environment container = node.new_container(2);
    ScriptedHolder holder(container);
    holder.does({"open", "start-traffic"});

    fill_disk(disk / "filler");
    node.sim().fault("mlx5_0", "port-down");
    EXPECT_TRUE(node.agent().says("No space left on device"));
    EXPECT_THAT(node.problems(), testing::Contains(HasSubstr("No space left")));
    EXPECT_TRUE(node.inventory().resources(0).offers(0).unhealthy().empty());
    pb::Request request;
    request.mutable_inventory();
    const pb::Inventory asked = must(node.call(request)).inventory();
    EXPECT_EQ(asked.resources(0).offers(0).fault().reason(), "port_down");
    EXPECT_THAT(asked.broken(), HasSubstr("No space left"));
    ScriptedHolder(container).does({"open"});

    // Its sockets need inodes, which its predecessor's give up.
    node.agent().stop();
    node.start_agent();
    EXPECT_EQ(ScriptedHolder(container).does({"open"}).ask("pd-number"), holder.ask("pd-number"));

    remove_tree(disk / "filler");
    EXPECT_TRUE(eventually(
        [&] { return node.inventory().resources(0).offers(0).fault().reason() == "port_down"; }));
    EXPECT_THAT(node.problems(), testing::Not(testing::Contains(HasSubstr("No space"))));
    umount2(disk.c_str(), MNT_DETACH);
}

}  // namespace
}  // namespace verbshare::test
