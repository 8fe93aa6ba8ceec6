// A holder through fork, exec, threads and crashes.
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
                  // Never closed: at the join, TSan mistakes its thread for the parent's.
                  static const std::vector<Td> tds = take_all_tds(open_in(container));
                  ASSERT_EQ(tds.size(), tds_per_page());
                  EXPECT_NE(Queue(tds[0]->pd).doorbell().first, parents_page);
              }));
    EXPECT_TRUE(lease.import_buffer(token));
    EXPECT_TRUE(moves_data(lease, td->pd));
    EXPECT_EQ(take_all_tds(lease).size(), 2 * tds_per_page() - 1);
}

TEST_F(Holders, AForkedChildReleasesAnInheritedLeaseThatHasQueues) {
    Lease lease = open_in(node->new_container(1));
    Td td = lease.alloc_td();
    ImportedPd pd = lease.import_pd(lease.device().context);
    ibv_parent_domain_init_attr attr{.pd = pd.get()};
    ibv_pd* parent_domain = ibv_alloc_parent_domain(lease.device().context, &attr);
    ASSERT_NE(parent_domain, nullptr);
    Queue queue(td->pd);
    EXPECT_EQ(0, in_child([&] {
                  td.reset();
                  pd.reset();
                  lease.close();
              }));
    const Buffer target = lease.alloc_buffer(64, VERBSHARE_BUFFER_REMOTE_WRITE);
    queue.transfer(IBV_WR_RDMA_WRITE, buffer_with(lease, "still here"), target->iova, target->rkey);
    EXPECT_EQ(text_of(target), "still here");
    EXPECT_EQ(ibv_dealloc_pd(parent_domain), 0);
}

TEST_F(Holders, AChildForkedWhileOtherThreadsAreInTheLibraryCanUseIt) {
#if defined(__SANITIZE_ADDRESS__) || defined(VERBSHARE_TSAN)
    GTEST_SKIP() << "the child would inherit the sanitizer's own locks";
#endif
    const Environment container = node->new_container(4);
    const Lease lease = open_in(container);
    Td td = lease.alloc_td();
    const std::jthread opener([&](const std::stop_token& stop) {
        while (!stop.stop_requested())
            open_in(container);
    });
    const std::jthread allocator([&](const std::stop_token& stop) {
        while (!stop.stop_requested())
            lease.alloc_td();
    });
    for (int round = 0; round < rounds(100, 2000); ++round) {
        ASSERT_EQ(0, in_child([&] {
                      alarm(60);  // ends a deadlock
                      td.reset();
                      EXPECT_TRUE(open_in(container).alloc_td());
                  }))
            << round;
    }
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

// Only root may follow the container's links into the state directory. A pod has read-only mounts.
bool mount_grants(const Path& directory) {
    for (const std::string& name : list_directory(directory)) {
        const Path place = directory / name;
        const Path grant = canonical(place);
        if (!remove(place) || !create_directory(place) ||
            mount(grant.c_str(), place.c_str(), "", MS_BIND, nullptr) != 0 ||
            mount("", place.c_str(), "", MS_BIND | MS_REMOUNT | MS_RDONLY, nullptr) != 0) {
            return false;
        }
    }
    return true;
}

TEST_F(Holders, OneThatIsNotRootAndCannotOpenTheNodeUsesDevx) {
    if (!may_mount()) GTEST_SKIP() << "hiding the device node needs CAP_SYS_ADMIN";
    const Environment container = node->new_container(1, 1);
    EXPECT_EQ(0, in_child([&] {
                  ASSERT_TRUE(see_only_stand_in(nic->node()));
                  ASSERT_TRUE(mount_grants(container.at("VERBSHARE_GRANTS")));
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

}  // namespace
}  // namespace verbshare::test
