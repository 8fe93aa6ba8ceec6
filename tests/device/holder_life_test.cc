// A holder through fork, exec, threads, crashes, restarts of the agent and resets of the device.
#include <sched.h>
#include <sys/mount.h>

#include <mutex>
#include <set>
#include <thread>

#include "tests/device/holder.h"

namespace verbshare::test {
namespace {

using Holders = HolderTest;

TEST_F(Holders, AForkedChildOpensItsOwnAndHarmsNothingOfItsParents) {
    const Environment container = node->new_container(2, 0);
    Lease lease = open_in(container);
    Td td = lease.alloc_td();
    Buffer buffer = lease.alloc_buffer(64);
    const Token token = Lease::export_buffer(buffer);
    const off_t parents_page = Queue(td->pd).doorbell().first;
    EXPECT_EQ(0, in_child([&] {
                  EXPECT_TRUE(refuses(EPERM, "before fork", [&] { lease.alloc_td(); }));
                  EXPECT_TRUE(refuses(EPERM, "before fork", [&] { lease.alloc_buffer(1); }));
                  td.reset();
                  buffer.reset();
                  lease.close();
                  const std::vector<Td> tds = take_all_tds(open_in(container));
                  ASSERT_EQ(tds.size(), tds_per_page());
                  EXPECT_NE(Queue(tds[0]->pd).doorbell().first, parents_page);
              }));
    EXPECT_TRUE(lease.import_buffer(token));
    EXPECT_TRUE(moves_data(lease, td->pd));
    EXPECT_EQ(take_all_tds(lease).size(), 2 * tds_per_page() - 1);
}

TEST_F(Holders, AChildThatUsesAnInheritedContextStillGetsPagesOfItsOwn) {
    const Lease lease = open_in(node->new_container(2));
    std::vector<Td> tds(tds_per_page());
    std::ranges::generate(tds, [&] { return lease.alloc_td(); });
    const pid_t child = start_child([&] {
        ibv_td_init_attr attr{};
        if (ibv_alloc_td(lease.device().context, &attr) != nullptr) raise(SIGSTOP);
    });
    int status = 0;
    waitpid(child, &status, WUNTRACED);
    ASSERT_TRUE(WIFSTOPPED(status));
    EXPECT_TRUE(take_all_tds(lease).empty());
    kill(child, SIGKILL);
    wait_for(child);
    EXPECT_EQ(take_all_tds(lease).size(), tds_per_page());
}

TEST_F(Holders, ExecLetsGoOfTheLease) {
    const Environment container = node->new_container(1, 1);
    const pid_t child = start_child([&] {
        const Lease lease = open_in(container);
        const Td td = lease.alloc_td();
        const Var var = lease.map_var(0);
        const Buffer buffer = lease.alloc_buffer(1);
        execlp("sleep", "sleep", "600", nullptr);
    });
    EXPECT_TRUE(eventually([&] { return node->at_rest(); }));
    kill(child, SIGKILL);
    EXPECT_EQ(wait_for(child), 128 + SIGKILL);
}

TEST_F(Holders, ManyThreadsNeverShareARegister) {
    const Environment container = node->new_container(6);
    const Lease shared = open_in(container);
    std::mutex mutex;
    std::set<std::pair<off_t, uintptr_t>> in_use;
    const auto work = [&](bool opens) {
        for (int round = 0; round < rounds(3, 100); ++round) {
            const Lease own = opens ? open_in(container) : Lease();
            const Lease& lease = opens ? own : shared;
            const Td td = lease.alloc_td();
            const auto doorbell = Queue(td->pd).doorbell();
            EXPECT_TRUE((std::scoped_lock(mutex), in_use.insert(doorbell).second));
            EXPECT_TRUE(moves_data(lease, td->pd));
            EXPECT_TRUE(shared.import_buffer(Lease::export_buffer(lease.alloc_buffer(1))));
            const std::scoped_lock lock(mutex);
            in_use.erase(doorbell);
        }
    };
    std::vector<std::jthread> threads(9);
    for (size_t index = 0; index < threads.size(); ++index) {
        threads[index] = std::jthread(work, index < 3);
    }
}

TEST_F(Holders, AWorkerThatCrashesAHundredTimesGetsItsTdsEveryTime) {
    const Environment container = node->new_container(3);
    const Lease sibling = open_in(container);
    const Td siblings = sibling.alloc_td();
    for (int round = 0; round < 100; ++round) {
        ASSERT_EQ(128 + SIGKILL, in_child([&] {
                      const std::vector<Td> tds = take_all_tds(open_in(container));
                      if (tds.size() == 2 * tds_per_page()) raise(SIGKILL);
                  }))
            << round;
    }
    EXPECT_EQ(count_objects(sibling, uverbs::Object::kUar), 4);
    EXPECT_TRUE(moves_data(sibling, siblings->pd));
}

TEST_F(Holders, TheBooksReturnToBaselineAfterAKill) {
    if (!nic->emulated()) GTEST_SKIP() << "a card has no books";
    // The driver makes objects of its own at the first MR and QP.
    ASSERT_EQ(run({program("verbshare-hello")}, node->new_container(1)).status, 0);
    ASSERT_TRUE(eventually([&] { return node->at_rest(); }));
    const Counts baseline = nic->books();
    const size_t free_vars = nic->free_vars();

    Process hello({program("verbshare-hello"), "--hold"}, node->new_container(3, 1));
    ASSERT_TRUE(hello.says("holding")) << hello.output();
    EXPECT_EQ(nic->books().at("qp"), baseline.at("qp") + 3);
    hello.stop(SIGKILL);
    EXPECT_TRUE(eventually([&] { return node->at_rest() && nic->books() == baseline; }));
    EXPECT_EQ(nic->books(), baseline);
    EXPECT_EQ(nic->free_vars(), free_vars);
}

// Gives this process a view of the devices like a pod's. False where that is not allowed.
bool hide_device_nodes(const Path& stand_in) {
    if (unshare(CLONE_NEWNS) != 0 || mount("", "/", "", MS_REC | MS_PRIVATE, nullptr) != 0) {
        return false;
    }
    if (const char* simulator = getenv("VERBSHARE_SIM_DIR")) {
        return mount("", (Path(simulator) / "dev").c_str(), "tmpfs", 0, nullptr) == 0;
    }
    return mount("", "/dev/infiniband", "tmpfs", 0, nullptr) == 0 &&
           symlink("/dev/null", stand_in.c_str()) == 0;
}

bool may_mount() {
    return in_child([] { _exit(unshare(CLONE_NEWNS) == 0 ? 0 : 1); }) == 0;
}

TEST_F(Holders, OneThatIsNotRootAndCannotOpenTheNodeUsesDevx) {
    if (!may_mount()) GTEST_SKIP() << "hiding the device node needs CAP_SYS_ADMIN";
    const Environment container = node->new_container(1, 1);
    EXPECT_EQ(0, in_child([&] {
                  ASSERT_TRUE(hide_device_nodes(nic->node()));
                  ASSERT_TRUE(become_unprivileged());
                  const Lease lease = open_in(container);
                  ibv_context* context = lease.device().context;
                  EXPECT_EQ(ibv_open_device(context->device), nullptr);

                  const std::array<uint32_t, 4> query_hca_cap{htobe32(0x100 << 16), htobe32(1)};
                  std::array<uint8_t, 16 + 4096> out{};
                  EXPECT_EQ(mlx5dv_devx_general_cmd(context, query_hca_cap.data(),
                                                    sizeof query_hca_cap, out.data(), out.size()),
                            0);
                  const Td td = lease.alloc_td();
                  EXPECT_TRUE(moves_data(lease, td->pd));
                  EXPECT_TRUE(lease.map_var(0));
              }));
}

TEST_F(Holders, AStaleStandInSaysToRecreateThePod) {
    if (!may_mount()) GTEST_SKIP() << "hiding the device node needs CAP_SYS_ADMIN";
    const Environment container = node->new_container(1);
    EXPECT_EQ(0, in_child([&] {
                  const char* sysfs = getenv("SYSFS_PATH");
                  ASSERT_TRUE(hide_device_nodes("/dev/infiniband/uverbs99"));
                  // The simulator has a stand-in for each node that its sysfs lists.
                  if (sysfs != nullptr) {
                      const Path listed = Path(sysfs) / "class/infiniband_verbs";
                      ASSERT_EQ(mount("", listed.c_str(), "tmpfs", 0, nullptr), 0);
                  }
                  EXPECT_TRUE(refuses(ENODEV, "recreate the pod", [&] { open_in(container); }));
              }));
}

TEST_F(Holders, NewProcessesJoinAfterEachRestartOfTheAgent) {
    const Environment container = node->new_container(2);
    const Lease lease = open_in(container);
    const Buffer buffer = buffer_with(lease, "from before");
    const Token token = Lease::export_buffer(buffer);
    for (const int signal : {SIGKILL, SIGTERM, SIGKILL}) {
        node->agent().stop(signal);
        const Td td = lease.alloc_td();
        EXPECT_TRUE(moves_data(lease, td->pd));
        const pid_t waiting = start_child([&] {
            const Lease joined = open_in(container);
            EXPECT_EQ(text_of(joined.import_buffer(token)), "from before");
            EXPECT_EQ(take_all_tds(joined).size(), tds_per_page());
        });
        node->start_agent();
        EXPECT_EQ(wait_for(waiting), 0);
    }
}

TEST_F(Holders, AChildWhoseParentHasGoneHandsTheLeaseBack) {
    const Environment container = node->new_container(1);
    Lease lease = open_in(container);
    const uint32_t pd_number = lease.device().pd_number;
    const pid_t child = start_child([&] {
        raise(SIGSTOP);
        EXPECT_EQ(open_in(container).device().pd_number, pd_number);
    });
    waitpid(child, nullptr, WUNTRACED);
    lease.close();
    node->start_agent();
    kill(child, SIGCONT);
    EXPECT_EQ(wait_for(child), 0);
}

TEST_F(Holders, LearnOfAResetAndCanOpenAFreshLease) {
    if (!nic->emulated()) GTEST_SKIP() << "a card is not reset by a test";
    const Environment container = node->new_container(2, 1);
    Process hello({program("verbshare-hello"), "--threads", "1", "--hold"}, container);
    ASSERT_TRUE(hello.says("holding")) << hello.output();
    Lease lease = open_in(container);
    Td td = lease.alloc_td();
    Var var = lease.map_var(0);
    Buffer buffer = lease.alloc_buffer(1);
    const Token token = Lease::export_var(var);

    nic->fault("unbind");
    EXPECT_TRUE(refuses(EIO, "was reset", [&] { lease.check(); }));
    EXPECT_TRUE(refuses(EIO, "was reset", [&] { lease.alloc_td(); }));
    EXPECT_TRUE(refuses(EIO, "was reset", [&] { lease.map_var(0); }));
    EXPECT_TRUE(refuses(EIO, "was reset", [&] { lease.alloc_buffer(1); }));
    EXPECT_EQ(hello.wait(), 1);
    EXPECT_TRUE(contains(hello.output(), "was reset"));
    nic->fault("bind");

    // The dead context is still open here, and is not handed back to this agent.
    node->start_agent();
    const Lease fresh = open_in(container);
    EXPECT_TRUE(refuses(ESTALE, "", [&] { fresh.import_var(token); }));
    td.reset();
    var.reset();
    buffer.reset();
    lease.close();
    const std::vector<Td> tds = take_all_tds(fresh);
    ASSERT_EQ(tds.size(), 3 * tds_per_page());
    EXPECT_TRUE(moves_data(fresh, tds[0]->pd));
}

}  // namespace
}  // namespace verbshare::test
