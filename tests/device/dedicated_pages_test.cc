// Units that are lent as dedicated non-cached pages.
#include <fstream>
#include <random>
#include <set>
#include <sstream>
#include <thread>

#include "tests/device/holder.h"
#include "tests/exec/commands.h"

namespace verbshare::test {
namespace {

// MLX5DV_UAR_ALLOC_TYPE_NC_DEDICATED
constexpr uint32_t kDedicated = 1U << 31;

constexpr size_t kDoorbellsPerPage = 4;

Command gpu_doorbells(const std::string& library, size_t count, const Command& options = {}) {
    return under_exec({test_program("gpu-doorbells"), library, std::to_string(count), "wait"},
                      options);
}

std::string all_arrived(int round, size_t count, size_t dedicated) {
    return std::string(
        Text<95>("round ", round, ": ", count, " writes arrived, ", dedicated, " by dedicated")
            .view());
}

// The ids that gpu-doorbells has printed.
std::set<uint32_t> pages_of(const Process& program) {
    std::istringstream words(program.output().substr(program.output().find("pages:") + 6));
    return {std::istream_iterator<uint32_t>(words), {}};
}

// Each open context keeps one more page, for its QPs outside a TD.
class DedicatedPages : public HolderTest {
protected:
    void SetUp() override {
        HolderTest::SetUp();
        if (IsSkipped()) return;
        if (getpagesize() != 4096) GTEST_SKIP() << "the counts are those of 4 KiB pages";
        ibv_device** devices = ibv_get_device_list(nullptr);
        ibv_context* bare = ibv_open_device(*devices);
        mlx5dv_devx_uar* doorbell = mlx5dv_devx_alloc_uar(bare, kDedicated);
        if (doorbell != nullptr) mlx5dv_devx_free_uar(doorbell);
        ibv_close_device(bare);
        ibv_free_device_list(devices);
        if (doorbell == nullptr) GTEST_SKIP() << "needs rdma-core 45";
    }

    // Keeps the lease open, and takes no page.
    static std::unique_ptr<Process> hold(const Environment& container) {
        auto holder = std::make_unique<Process>(plain_verbs({"list", "wait"}), container);
        EXPECT_TRUE(holder->says("list: ")) << holder->output();
        return holder;
    }

    static Process old_holder(const Environment& container) {
        const Path grants = container.at("VERBSHARE_GRANTS");
        Command command{test_program("client-0.1.0")};
        for (const std::string& name : list_directory(grants)) {
            command.push_back(grants / name);
        }
        return Process(command);
    }

    // Once the agent has audited the lease.
    static bool comes_to_show(uint32_t pages, uint32_t non_cached) {
        return eventually([&] {
            const pb::Status status = node->status();
            if (status.leases_size() != 1) return false;
            const pb::LeaseStatus& lease = status.leases(0);
            return lease.pages_used() == pages && lease.non_cached_pages_used() == non_cached &&
                   lease.findings().empty();
        });
    }
};

TEST_F(DedicatedPages, GinGetsThemOnADrainedNicAndTheyAreCounted) {
    const Environment container = node->new_container(6);
    Neighbour neighbour(*nic);
    const size_t count = 5 * kDoorbellsPerPage;
    Process gin(gpu_doorbells("gin", count, {"--report", "--json"}), container);
    ASSERT_TRUE(gin.says(all_arrived(0, count, count))) << gin.output();
    EXPECT_EQ(pages_of(gin).size(), 5);
    EXPECT_TRUE(comes_to_show(6, 5));
    EXPECT_TRUE(contains(run({program("verbshare"), "info"}, container).output,
                         "6/6 pages (5 non-cached)"));
    EXPECT_EQ(count_objects(open_in(container), uverbs::Object::kUar), 7);
    const size_t neighbours = neighbour.pages();
    neighbour.drain();
    EXPECT_EQ(neighbour.pages(), neighbours);

    gin.send("\n");
    EXPECT_EQ(gin.wait(), 0);
    EXPECT_EQ(json_at(gin.output(), "devices/0/request/td"), "6");
}

using NoBlueFlameDedicatedPages = DedicatedPages;

TEST_F(NoBlueFlameDedicatedPages, ABundleHasSixteenAndItsPlainQpsTakeNone) {
    const Command bundle{program("verbsharectl"), "run", "--bundle", "--"};
    const size_t fit = 16 * kDoorbellsPerPage;
    Process gin(bundle + gpu_doorbells("gin", fit + 1));
    ASSERT_TRUE(gin.says(all_arrived(0, fit + 1, fit))) << gin.output();
    gin.send("\n");
    EXPECT_EQ(gin.wait(), 0) << gin.output();
    // It asks for TDs wherever the library says that there are pages.
    EXPECT_TRUE(succeeded(run(bundle + Command{program("verbshare-hello")})));
}

TEST_F(DedicatedPages, PastTheQuotaGinFallsBackAndItsPlainQpStillHasAPage) {
    const size_t fit = kDoorbellsPerPage;
    Process gin(gpu_doorbells("gin", fit + 1), node->new_container(2));
    EXPECT_TRUE(gin.says(all_arrived(0, fit + 1, fit))) << gin.output();
    EXPECT_TRUE(contains(gin.output(), "request more rdma/mlx5-td"));

    // Its fallback takes that page, and has two doorbells.
    Process nvshmem(gpu_doorbells("nvshmem", fit + 3), node->new_container(2));
    EXPECT_EQ(nvshmem.wait(), 1);
    EXPECT_TRUE(contains(nvshmem.output(), "a BlueFlame doorbell: Disk quota exceeded"));
}

// The kernel lists the memory type of each range of a BAR that is mapped.
TEST_F(DedicatedPages, TheKernelMapsThemUncachedAndTheSameUnitWriteCombinedForATd) {
    const Path types = "/sys/kernel/debug/x86/pat_memtype_list";
    if (getenv("VERBSHARE_SIM_DIR") != nullptr || !std::ifstream(types))
        GTEST_SKIP() << "needs the real driver, and x86's debugfs";
    uint64_t bar = 0;
    std::ifstream(Path("/sys/bus/pci/devices") / nic->address() / "resource") >> std::hex >> bar;
    const auto type_of = [&](uint32_t page_id) {
        const uint64_t start = bar + uint64_t{page_id} * 4096;
        std::array<char, 64> range{};
        snprintf(range.data(), range.size(), "0x%016lx-0x%016lx] ", start, start + 4096);
        std::ifstream list(types);
        for (std::string line; std::getline(list, line);) {
            if (line.find(range.data()) != std::string::npos)
                return line.substr(line.rfind(' ') + 1);
        }
        return std::string("unmapped");
    };
    const Environment container = node->new_container(2);
    const auto holder = hold(container);
    for (const uint32_t flags : {0U, kDedicated, 0U}) {
        const Lease lease = open_in(container);
        // Four of either kind reach the second unit.
        std::array<mlx5dv_devx_uar*, 4> doorbells{};
        for (mlx5dv_devx_uar*& doorbell : doorbells) {
            doorbell = mlx5dv_devx_alloc_uar(lease.device().context, flags);
            ASSERT_NE(doorbell, nullptr) << verbshare_last_error();
            EXPECT_EQ(type_of(doorbell->page_id),
                      flags == kDedicated ? "uncached-minus" : "write-combining");
        }
        std::ranges::for_each(doorbells, mlx5dv_devx_free_uar);
    }
}

TEST_F(DedicatedPages, AKilledWorkersUnitsServeTdsAndPlainQpsAgain) {
    const Environment container = node->new_container(3);
    const auto holder = hold(container);
    const Neighbour neighbour(*nic);
    Process worker(gpu_doorbells("nvshmem", 2 * kDoorbellsPerPage), container);
    ASSERT_TRUE(worker.says("round 0")) << worker.output();
    worker.stop();
    ASSERT_TRUE(comes_to_show(0, 0));

    // The first has the page that stayed BlueFlame.
    Process first(plain_verbs({"open", "wait"}), container);
    ASSERT_TRUE(first.says("open: ok"));
    Process second(plain_verbs({"open", "wait", "qps=3", "blueflame", "wait"}), container);
    ASSERT_TRUE(second.says("open: ok"));
    const Lease lease = open_in(container);
    node->agent().stop();
    second.send("\n");
    EXPECT_TRUE(second.says("qps: ok\nblueflame: on")) << second.output();
    const std::vector<Td> tds = take_all_tds(lease);
    ASSERT_EQ(tds.size(), tds_per_page());
    EXPECT_TRUE(moves_data(lease, tds.back()->pd));
    EXPECT_EQ(count_objects(lease, uverbs::Object::kUar), 4);
}

TEST_F(DedicatedPages, TheyOutlastTheAgentAndItsSuccessorMakesMore) {
    const Environment container = node->new_container(5);
    const size_t count = kDoorbellsPerPage;
    Process first(gpu_doorbells("gin", count), container);
    ASSERT_TRUE(first.says(all_arrived(0, count, count))) << first.output();
    node->start_agent();
    Process second(gpu_doorbells("nvshmem", 2 * count), container);
    ASSERT_TRUE(second.says(all_arrived(0, 2 * count, 2 * count))) << second.output();
    EXPECT_FALSE(pages_of(second).contains(*pages_of(first).begin()));
    EXPECT_TRUE(comes_to_show(5, 3));
    first.send("\n");
    EXPECT_EQ(first.wait(), 0);
}

TEST_F(DedicatedPages, TheStockStandsInForAPageThatAForkedChildStillMaps) {
    const Environment container = node->new_container(2);
    const auto holder = hold(container);
    const Neighbour neighbour(*nic);
    Lease lease = open_in(container);
    take_all_tds(lease);
    const pid_t child = start_child(pause);
    lease.close();

    Process gin(gpu_doorbells("gin", 1), container);
    EXPECT_TRUE(gin.says(all_arrived(0, 1, 1))) << gin.output();
    const auto missing = [&] {
        const pb::DeviceStatus device = node->device(nic->address());
        return device.wanted_pages() - device.stock_pages();
    };
    EXPECT_EQ(missing(), 1);
    kill(child, SIGKILL);
    wait_for(child);
    EXPECT_TRUE(eventually([&] { return missing() == 0; }));
}

TEST_F(DedicatedPages, ALeaseHasThemOrAHolderOfTheFirstReleaseAndTheLaterIsToldWhy) {
    const Environment with_old = node->new_container(2, 1);
    Process old = old_holder(with_old);
    ASSERT_TRUE(old.says("1 VARs\n")) << old.output();
    Process refused(gpu_doorbells("gin", 1), with_old);
    EXPECT_TRUE(refused.says(all_arrived(0, 1, 0))) << refused.output();
    EXPECT_TRUE(contains(refused.output(), "no library or agent of release 0.1.0"));

    const Environment with_gin = node->new_container(2, 1);
    Process gin(gpu_doorbells("gin", 1), with_gin);
    ASSERT_TRUE(gin.says(all_arrived(0, 1, 1))) << gin.output();
    Process late = old_holder(with_gin);
    EXPECT_TRUE(late.says("use the node's library")) << late.output();
}

TEST_F(DedicatedPages, WithTheAgentAwayOnlyAChangeOfTypeFails) {
    const Environment container = node->new_container(3);
    const auto holder = hold(container);
    verbshare_open_attr attr = attr_for(container);
    ASSERT_TRUE(succeeded(run(gpu_doorbells("gin", 1), container)));
    ASSERT_TRUE(comes_to_show(0, 0));
    attr.timeout_ms = 300;
    Lease lease;
    ASSERT_TRUE(eventually([&] {
        try {
            lease = Lease::open(attr);
        } catch (const Failure&) {  // a busy machine can miss that timeout
        }
        return static_cast<bool>(lease);
    }));
    node->agent().stop();

    // One page was left non-cached.
    std::vector<mlx5dv_devx_uar*> doorbells;
    while (mlx5dv_devx_uar* doorbell = mlx5dv_devx_alloc_uar(lease.device().context, kDedicated)) {
        doorbells.push_back(doorbell);
    }
    EXPECT_EQ(errno, ETIMEDOUT);
    EXPECT_TRUE(contains(verbshare_last_error(), "non-cached"));
    EXPECT_TRUE(contains(verbshare_last_error(), "check that verbshare's agent runs"));
    EXPECT_EQ(doorbells.size(), kDoorbellsPerPage);
    EXPECT_TRUE(moves_data(lease, lease.alloc_td()->pd));
    std::ranges::for_each(doorbells, mlx5dv_devx_free_uar);
}

TEST_F(DedicatedPages, NoPageIsLostOrAddedWhenTheAgentIsKilledInAChange) {
    const Environment container = node->new_container(4);
    const Lease held = open_in(container);
    std::atomic<int> changes = 0;
    std::jthread changer([&](const std::stop_token& stop) {
        for (uint32_t flags = kDedicated; !stop.stop_requested(); flags ^= kDedicated, ++changes) {
            ibv_context* context = ibv_import_device(dup(held.device().fd));
            std::vector<mlx5dv_devx_uar*> doorbells(flags != 0 ? 2 * kDoorbellsPerPage
                                                               : 3 * tds_per_page());
            for (mlx5dv_devx_uar*& doorbell : doorbells) {
                doorbell = mlx5dv_devx_alloc_uar(context, flags);
                ASSERT_NE(doorbell, nullptr) << verbshare_last_error();
            }
            std::ranges::for_each(doorbells, mlx5dv_devx_free_uar);
            ibv_close_device(context);
        }
    });
    std::mt19937 random(seed());
    for (int round = 0; round < rounds(getenv("VERBSHARE_SIM_DIR") != nullptr ? 10 : 2, 200);
         ++round) {
        const int before = changes;
        ASSERT_TRUE(eventually([&] { return changes > before + 1 || HasFailure(); }));
        usleep(random() % 2000);
        node->start_agent();
    }
    const int before = changes;
    ASSERT_TRUE(eventually([&] { return changes > before + 1 || HasFailure(); }));
    changer = {};
    EXPECT_EQ(count_objects(held, uverbs::Object::kUar), 5);
    EXPECT_TRUE(comes_to_show(0, 0));
}

}  // namespace
}  // namespace verbshare::test
