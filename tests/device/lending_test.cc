// The lease's pages and VARs, as libmlx5 borrows them.
#include <list>
#include <map>
#include <set>

#include "proto/unit.h"
#include "tests/device/holder.h"

namespace verbshare::test {
namespace {

using uverbs::Object;

using Lending = HolderTest;

TEST_F(Lending, ALeaseDescribesItsDevice) {
    const Lease lease = open_in(node->new_container(3, 1));
    ASSERT_EQ(lease.count_devices(), 1);
    const verbshare_device& device = lease.device();
    EXPECT_EQ(device.name, nic->name());
    EXPECT_EQ(device.address, nic->address());
    EXPECT_EQ(std::tuple(device.td_units, device.var_units, device.pages), std::tuple(3, 1, 4));
    EXPECT_EQ(std::tuple(device.fd, device.pd_handle),
              std::tuple(device.context->cmd_fd, device.pd->handle));
    EXPECT_EQ(device.pd_number, must(uverbs::query_pd(device.context->cmd_fd, device.pd->handle)));
    EXPECT_TRUE(refuses(ENODEV, "no device 1", [&] { lease.device(1); }));
}

TEST_F(Lending, EachTdHasARegisterOfItsOwnAndMovesData) {
    const Lease lease = open_in(node->new_container(2));
    const std::vector<Td> tds = take_all_tds(lease);
    EXPECT_EQ(tds.size(), 2 * tds_per_page());
    std::set<std::pair<off_t, uintptr_t>> doorbells;
    for (const Td& td : tds) {
        doorbells.insert(Queue(td->pd).doorbell());
        EXPECT_TRUE(moves_data(lease, td->pd));
    }
    EXPECT_EQ(doorbells.size(), tds.size());
}

TEST_F(Lending, OpenEightTdsAndAVarAskTheFirmwareForNoPage) {
    if (!nic->emulated()) GTEST_SKIP() << "a card does not count its commands";
    const Environment container = node->new_container(4, 1);
    Counts before = nic->commands();
    const Lease lease = open_in(container);
    std::array<Td, 8> tds;
    std::ranges::generate(tds, [&] { return lease.alloc_td(); });
    const Var var = lease.map_var(0);
    Counts after = nic->commands();
    EXPECT_EQ(after["ALLOC_UAR"], before["ALLOC_UAR"]);
    // Bare verbs take 16.
    EXPECT_LE(after["total"] - before["total"], 9);
    printf("firmware commands: %ld\n", after["total"] - before["total"]);
}

TEST_F(Lending, PlainVerbsDrawOnTheLeaseAndAreRefusedPastIt) {
    const Lease lease = open_in(node->new_container(0, 1));
    ibv_context* context = lease.device().context;
    const size_t pages = count_objects(lease, Object::kUar);

    mlx5dv_var* var = mlx5dv_alloc_var(context, 0);
    ASSERT_NE(var, nullptr);
    EXPECT_EQ(var->page_id, lease.map_var(0)->page_id);
    EXPECT_EQ(mlx5dv_alloc_var(context, 0), nullptr);
    EXPECT_EQ(errno, EDQUOT);
    EXPECT_TRUE(contains(verbshare_last_error(), "rdma/mlx5-var"));
    mlx5dv_free_var(var);
    var = mlx5dv_alloc_var(context, 0);
    ASSERT_NE(var, nullptr);
    mlx5dv_free_var(var);

    mlx5dv_devx_uar* uar = mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_BF);
    ASSERT_NE(uar, nullptr);
    const std::vector<Td> tds = take_all_tds(lease);
    EXPECT_EQ(tds.size(), tds_per_page() - 1);
    ibv_td_init_attr attr{};
    EXPECT_EQ(ibv_alloc_td(context, &attr), nullptr);
    EXPECT_EQ(errno, EDQUOT);
    EXPECT_THROW(Queue(lease.device().pd), Failure);
    mlx5dv_devx_free_uar(uar);

    EXPECT_EQ(count_objects(lease, Object::kUar), pages);
    EXPECT_EQ(count_objects(lease, Object::kVar), 1);
}

TEST_F(Lending, SeveralOpensNeverShareAPageAndCloseReturnsIt) {
    const Environment container = node->new_container(2);
    Lease first = open_in(container);
    const Lease second = open_in(container);
    Td firsts = first.alloc_td();
    const std::vector<Td> seconds = take_all_tds(second);
    ASSERT_EQ(seconds.size(), tds_per_page());
    EXPECT_NE(Queue(firsts->pd).doorbell().first, Queue(seconds[0]->pd).doorbell().first);

    firsts.reset();
    first.close();
    EXPECT_EQ(take_all_tds(second).size(), tds_per_page());
    EXPECT_EQ(count_objects(second, Object::kUar), 3);
    EXPECT_TRUE(moves_data(second, seconds[0]->pd));
}

TEST_F(Lending, AContextThatTheProgramImportsBorrowsTooAndTakesTheLeasesPd) {
    Lease lease = open_in(node->new_container(1));
    ibv_context* context = ibv_import_device(dup(lease.device().context->cmd_fd));
    ASSERT_NE(context, nullptr);
    ImportedPd pd = lease.import_pd(context);
    EXPECT_TRUE(moves_data(lease, pd.get()));
    EXPECT_EQ(count_objects(lease, Object::kUar), 2);
    EXPECT_EQ(take_all_tds(lease).size(), tds_per_page());
    EXPECT_TRUE(refuses(EBUSY, "imported PDs and MRs: 1", [&] { lease.close(); }));

    pd.reset();
    lease.close();
    EXPECT_EQ(node->status().leases(0).state(), "open");
    ibv_close_device(context);
    EXPECT_TRUE(eventually([&] { return node->at_rest(); }));
}

TEST_F(Lending, AnyNumberOfOpensMakeQpsOnOneUnitAndShareNoBlueFlameRegister) {
    const Environment container = node->new_container(1);
    std::array<Lease, 4> leases;
    std::ranges::generate(leases, [&] { return open_in(container); });
    const Neighbour neighbour(*nic);
    std::list<Queue> queues;
    std::map<off_t, std::set<const Lease*>> users_of_page;
    for (int round = 0; round < 3; ++round) {
        for (const Lease& lease : leases) {
            users_of_page[queues.emplace_back(lease.device().pd).doorbell().first].insert(&lease);
            EXPECT_TRUE(moves_data(lease, lease.device().pd));
        }
    }
    const off_t shared =
        mlx5dv_devx_alloc_uar(leases[0].device().context, MLX5DV_UAR_ALLOC_TYPE_NC)->mmap_off;
    users_of_page.erase(shared);
    if (getpagesize() == 65536) return;
    ASSERT_EQ(users_of_page.size(), 1);
    EXPECT_EQ(users_of_page.begin()->second, std::set<const Lease*>{leases.data()});
}

TEST_F(Lending, AnOpenThatOnlyHoldsTheLeaseLeavesEveryPageForTds) {
    const Environment container = node->new_container(2);
    const Lease supervisor = open_in(container);
    const Lease worker = open_in(container);
    EXPECT_EQ(take_all_tds(worker).size(), 2 * tds_per_page());
}

TEST_F(Lending, OtherContextsAreLeftAlone) {
    const Lease lease = open_in(node->new_container(1));
    const std::vector<Td> tds = take_all_tds(lease);
    ibv_context* own = ibv_open_device(lease.device().context->device);
    ASSERT_NE(own, nullptr);
    ibv_td_init_attr attr{};
    ibv_td* td = ibv_alloc_td(own, &attr);
    ASSERT_NE(td, nullptr);
    ibv_pd* pd = ibv_alloc_pd(own);
    EXPECT_TRUE(refuses(ESTALE, "not this lease's", [&] { lease.import_pd(own); }));
    EXPECT_EQ(ibv_dealloc_pd(pd), 0);
    ibv_dealloc_td(td);
    ibv_close_device(own);

    const Lease other = open_in(node->new_container(1));
    EXPECT_TRUE(refuses(ESTALE, "", [&] { lease.import_pd(other.device().context); }));
    EXPECT_EQ(take_all_tds(other).size(), tds_per_page());
}

TEST_F(Lending, NothingInUseCanBeReleased) {
    Lease lease = open_in(node->new_container(1, 1));
    const verbshare_device& device = lease.device();
    Td td = lease.alloc_td();
    Var var = lease.map_var(0);
    Buffer buffer = lease.alloc_buffer(1);
    EXPECT_TRUE(refuses(EBUSY, "TDs: 1, VARs: 1, buffers: 1", [&] { lease.close(); }));
    {
        const Queue queue(td->pd);
        EXPECT_TRUE(refuses(EBUSY, "still uses the TD", [&] { td.reset(); }));
    }
    ibv_parent_domain_init_attr attr{.pd = device.pd, .td = td->td};
    ibv_pd* parent = ibv_alloc_parent_domain(device.context, &attr);
    EXPECT_TRUE(refuses(EBUSY, "another parent domain", [&] { td.reset(); }));
    EXPECT_TRUE(moves_data(lease, td->pd));
    ibv_dealloc_pd(parent);
    td.reset();
    var.reset();
    buffer.reset();

    {
        const Queue outside_any_td(device.pd);
        EXPECT_TRUE(refuses(EBUSY, "still has queues (CQs: 1)", [&] { lease.close(); }));
    }
    attr.td = nullptr;
    parent = ibv_alloc_parent_domain(device.context, &attr);
    EXPECT_TRUE(refuses(EBUSY, "parent domain", [&] { lease.close(); }));
    ibv_dealloc_pd(parent);
    EXPECT_EQ(ibv_dealloc_pd(device.pd), EPERM);
    EXPECT_TRUE(moves_data(lease, device.pd));
    lease.close();
}

TEST_F(Lending, AFailedTdNamesTheCallAndTheDeviceAndLeaksNothing) {
    const Lease lease = open_in(node->new_container(2));
    std::vector<Td> tds(tds_per_page());
    std::ranges::generate(tds, [&] { return lease.alloc_td(); });
    // The next TD needs a new page. With its fd swapped, libmlx5 cannot map that page, and so
    // destroys handle 0.
    const int fd = lease.device().context->cmd_fd;
    const Fd saved = must(duplicate(fd));
    dup3(must(open_file("/dev/null", O_RDONLY)).get(), fd, O_CLOEXEC);
    EXPECT_TRUE(refuses(EACCES, "verbshare_alloc_td: ibv_alloc_td on " + nic->name(),
                        [&] { lease.alloc_td(); }));
    dup3(saved.get(), fd, O_CLOEXEC);

    EXPECT_EQ(take_all_tds(lease).size(), tds_per_page());
    EXPECT_EQ(count_objects(lease, Object::kUar), 3);
    EXPECT_TRUE(moves_data(lease, tds[0]->pd));
}

TEST_F(Lending, TheAgentSeesWhatIsInUse) {
    const Lease lease = open_in(node->new_container(2, 1));
    const Td td = lease.alloc_td();
    const Var var = lease.map_var(0);
    EXPECT_TRUE(eventually([&] {
        const pb::LeaseStatus status = node->status().leases(0);
        return status.pages_used() == 1 && status.vars_used() == 1 && status.findings().empty();
    }));
}

// These run with one VAR on each of two devices.
using Scarce = HolderTest;

TEST_F(Scarce, HelloPassesAfterANeighbourHasDrainedTheNic) {
    const Neighbour neighbour(*nic);
    EXPECT_GT(neighbour.pages(), 0);
    const Outcome hello = run({program("verbsharectl"), "--state-dir", node->state().root, "run",
                               "--td", "4", "--var", "1", "--", program("verbshare-hello")});
    EXPECT_EQ(hello.status, 0) << hello.output;
    EXPECT_TRUE(contains(hello.output, "mapped VAR 0"));
    EXPECT_TRUE(contains(hello.output, "ok: 4 writes verified on 4 threads"));
}

TEST_F(Scarce, ALeaseOnTwoDevicesKeepsThemApart) {
    const pb::Inventory inventory = node->inventory();
    const auto& offers = inventory.resources(0).offers();
    if (offers.size() < 2) GTEST_SKIP() << "needs two devices";
    const auto unit = [&](int device, int index) {
        return unit_id(offers[device].address(), pb::UNIT_KIND_TD, index);
    };
    const Environment container =
        node->container({node->allocate({unit(0, 0), unit(1, 0), unit(1, 1)})});
    {
        const Lease lease = open_in(container);
        ASSERT_EQ(lease.count_devices(), 2);
        for (const uint32_t device : {0, 1}) {
            EXPECT_EQ(lease.device(device).address, offers[device].address());
            const std::vector<Td> tds = take_all_tds(lease, device);
            ASSERT_EQ(tds.size(), (device + 1) * tds_per_page());
            EXPECT_TRUE(moves_data(lease, tds[0]->pd, device));
        }
    }
    EXPECT_TRUE(contains(run({program("verbshare-hello")}, container).output, "on 3 threads"));
}

using NoBlueFlame = HolderTest;

TEST_F(NoBlueFlame, ALeaseHasNoTdsButMovesData) {
    const Environment container = node->new_container(0, 1);
    const Lease lease = open_in(container);
    if (lease.device().pages != 0) GTEST_SKIP() << "the device has BlueFlame";
    EXPECT_TRUE(refuses(EOPNOTSUPP, "no BlueFlame", [&] { lease.alloc_td(); }));
    EXPECT_TRUE(moves_data(lease, lease.device().pd));
    const Outcome hello = run({program("verbshare-hello")}, container);
    EXPECT_EQ(hello.status, 0);
    EXPECT_TRUE(contains(hello.output, "without a TD"));
}

}  // namespace
}  // namespace verbshare::test
