// DEVX buffers, and the tokens by which processes share buffers, MRs and VARs.
#include <sys/resource.h>

#include "proto/unit.h"
#include "tests/device/holder.h"

namespace verbshare::test {
namespace {

using uverbs::Object;

constexpr uint32_t kRemote = VERBSHARE_BUFFER_REMOTE_READ | VERBSHARE_BUFFER_REMOTE_WRITE;

using Buffers = HolderTest;

TEST_F(Buffers, AreZeroedAlignedAndFreedWhole) {
    const Lease lease = open_in(node->new_container(1));
    Buffer buffer = lease.alloc_buffer(10000);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer->addr) % getpagesize(), 0);
    EXPECT_EQ(std::string_view(static_cast<char*>(buffer->addr), buffer->length),
              std::string(10000, '\0'));
    EXPECT_NE(ftruncate(buffer->fd, 0), 0);
    EXPECT_EQ(count_objects(lease, Object::kUmem) + count_objects(lease, Object::kDevx), 2);
    buffer.reset();
    EXPECT_EQ(count_objects(lease, Object::kUmem) + count_objects(lease, Object::kDevx), 0);

    EXPECT_TRUE(refuses(EINVAL, "length is 0", [&] { lease.alloc_buffer(0); }));
    EXPECT_TRUE(refuses(EINVAL, "flags 0x4", [&] { lease.alloc_buffer(1, 4); }));
    for (const size_t length : {SIZE_MAX, SIZE_MAX - 4095, size_t{PTRDIFF_MAX}}) {
        EXPECT_TRUE(refuses(EOVERFLOW, "does not fit", [&] { lease.alloc_buffer(length); }));
    }
    EXPECT_TRUE(refuses(ENOMEM, "", [&] { lease.alloc_buffer(size_t{1} << 60); }));
}

TEST_F(Buffers, TheNicEnforcesTheirRightsBoundsAndPd) {
    const Lease lease = open_in(node->new_container(1));
    const Lease other = open_in(node->new_container(1));
    const Td td = lease.alloc_td();
    const Buffer source = buffer_with(lease, "payload");
    const auto status = [&](ibv_wr_opcode opcode, const Buffer& remote, size_t offset = 0) {
        return Queue(td->pd).transfer(opcode, source, remote->iova + offset, remote->rkey);
    };
    const Buffer local = lease.alloc_buffer(64);
    const Buffer writable = lease.alloc_buffer(64, VERBSHARE_BUFFER_REMOTE_WRITE);
    const Buffer readable = lease.alloc_buffer(64, VERBSHARE_BUFFER_REMOTE_READ);
    const Buffer foreign = other.alloc_buffer(64, kRemote);
    EXPECT_EQ(status(IBV_WR_RDMA_WRITE, writable), IBV_WC_SUCCESS);
    EXPECT_EQ(status(IBV_WR_RDMA_WRITE, writable, 60), IBV_WC_REM_ACCESS_ERR);
    for (const Buffer* refused : {&local, &readable, &foreign}) {
        EXPECT_EQ(status(IBV_WR_RDMA_WRITE, *refused), IBV_WC_REM_ACCESS_ERR);
        EXPECT_EQ(text_of(*refused), "");
    }
    EXPECT_EQ(status(IBV_WR_RDMA_READ, writable), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(status(IBV_WR_RDMA_READ, readable), IBV_WC_SUCCESS);
    EXPECT_EQ(text_of(source), "");
}

TEST_F(Buffers, OneWhoseUmemAnotherObjectUsesStaysUsable) {
    const Lease lease = open_in(node->new_container(1));
    Buffer buffer = lease.alloc_buffer(64, kRemote);
    // CREATE_MKEY for the first byte, with local rights.
    std::array<uint32_t, 68> in{0x200 << 16, 0, 0, 1 << 30, 0xd00, 0xffffff00};
    in[7] = lease.device().pd_number;
    in[11] = 1;
    in[25] = buffer->umem_id;
    std::ranges::transform(in, in.begin(), [](uint32_t word) { return htobe32(word); });
    std::array<uint32_t, 4> out{};
    mlx5dv_devx_obj* mkey = mlx5dv_devx_obj_create(lease.device().context, in.data(), sizeof in,
                                                   out.data(), sizeof out);
    ASSERT_NE(mkey, nullptr);
    EXPECT_TRUE(refuses(EBUSY, "still uses the buffer's umem", [&] { buffer.reset(); }));
    Queue(lease.device().pd)
        .transfer(IBV_WR_RDMA_WRITE, buffer_with(lease, "kept"), buffer->iova, buffer->rkey);
    EXPECT_EQ(text_of(buffer), "kept");
    mlx5dv_devx_obj_destroy(mkey);
    buffer.reset();
    EXPECT_EQ(count_objects(lease, Object::kUmem) + count_objects(lease, Object::kDevx), 0);
}

TEST_F(Buffers, AFailureForMemlockNamesTheLimitAndTheSetting) {
    const Environment container = node->new_container(1);
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_max < (8 << 20)) GTEST_SKIP() << "the memlock limit is below 8 MiB";
    EXPECT_EQ(
        0, in_child([&] {
            const Lease lease = open_in(container);
            limit = {8 << 20, 8 << 20};
            ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
            become_unprivileged();
            EXPECT_TRUE(
                refuses(ENOMEM, "memlock limit is 8 MiB", [&] { lease.alloc_buffer(16 << 20); }));
            EXPECT_TRUE(contains(verbshare_last_error(), "LimitMEMLOCK=infinity"));
            std::vector<char> memory(16 << 20);
            EXPECT_EQ(ibv_reg_mr(lease.device().pd, memory.data(), memory.size(), 0), nullptr);
            EXPECT_TRUE(contains(verbshare_last_error(), "ibv_reg_mr on " + nic->name()));
            EXPECT_TRUE(contains(verbshare_last_error(), "memlock limit is 8 MiB"));
            EXPECT_TRUE(lease.alloc_buffer(1 << 20));

            limit = {1 << 20, 1 << 20};
            setrlimit(RLIMIT_FSIZE, &limit);
            EXPECT_TRUE(refuses(EFBIG, "ulimit -f", [&] { lease.alloc_buffer(2 << 20); }));
        }));
}

using Sharing = HolderTest;

TEST_F(Sharing, AWriteLandsInABufferAndASecondProcessReadsIt) {
    const Environment container = node->new_container(2);
    const Lease lease = open_in(container);
    const Buffer buffer = lease.alloc_buffer(64, kRemote);
    const Token token = Lease::export_buffer(buffer);
    const Td owners = lease.alloc_td();
    ASSERT_EQ(Queue(owners->pd)
                  .transfer(IBV_WR_RDMA_WRITE, buffer_with(lease, "from the owner"), buffer->iova,
                            buffer->rkey),
              IBV_WC_SUCCESS);
    EXPECT_EQ(0, in_child([&] {
                  const Lease own = open_in(container);
                  const Buffer imported = own.import_buffer(token);
                  EXPECT_EQ(text_of(imported), "from the owner");
                  const Td td = own.alloc_td();
                  EXPECT_EQ(Queue(td->pd).transfer(IBV_WR_RDMA_WRITE, buffer_with(own, "into"),
                                                   imported->iova, imported->rkey),
                            IBV_WC_SUCCESS);
                  EXPECT_EQ(verbshare_free_buffer(imported.get()), -EINVAL);
              }));
    EXPECT_EQ(text_of(buffer), "into the owner");
    EXPECT_EQ(count_objects(lease, Object::kDevx), 1);
    EXPECT_EQ(verbshare_unimport_buffer(buffer.get()), -EINVAL);
}

TEST_F(Sharing, ABufferThatProcHidesIsImportedByItsFd) {
    const Environment container = node->new_container(1);
    const Lease lease = open_in(container);
    const Buffer buffer = buffer_with(lease, "hidden");
    const Token token = Lease::export_buffer(buffer);
    EXPECT_EQ(0, in_child([&] {
                  const Lease own = open_in(container);
                  if (become_unprivileged()) {
                      EXPECT_TRUE(refuses(EACCES, "buffer->fd", [&] { own.import_buffer(token); }));
                  }
                  EXPECT_EQ(text_of(own.import_buffer(token, buffer->fd)), "hidden");
                  const Buffer another = own.alloc_buffer(6);
                  EXPECT_TRUE(refuses(EBADF, "", [&] { own.import_buffer(token, another->fd); }));
              }));
}

TEST_F(Sharing, AnImportedMrCarriesDataAndUnimportLeavesIt) {
    const Environment container = node->new_container(1);
    const Lease lease = open_in(container);
    const Buffer memory = buffer_with(lease, "registered");
    ibv_mr* mr = ibv_reg_mr(lease.device().pd, memory->addr, memory->length, 0);
    const Token token = lease.export_mr(mr);
    EXPECT_EQ(
        0, in_child([&] {
            const Lease own = open_in(container);
            const ImportedMr imported = own.import_mr(token);
            const Buffer target = own.alloc_buffer(64, kRemote);
            const ibv_sge from{reinterpret_cast<uintptr_t>(imported->addr), 10, imported->lkey};
            Queue(own.device().pd).transfer(IBV_WR_RDMA_WRITE, from, target->iova, target->rkey);
            EXPECT_EQ(text_of(target), "registered");
            EXPECT_TRUE(refuses(EINVAL, "was imported", [&] { own.export_mr(imported.get()); }));
        }));
    EXPECT_EQ(lease.import_mr(token)->lkey, mr->lkey);
    EXPECT_EQ(verbshare_unimport_mr(lease.get(), mr), -EINVAL);
    EXPECT_EQ(ibv_dereg_mr(mr), 0);

    ibv_pd* own_pd = ibv_alloc_pd(lease.device().context);
    mr = ibv_reg_mr(own_pd, memory->addr, memory->length, 0);
    EXPECT_TRUE(refuses(EINVAL, "another PD", [&] { lease.export_mr(mr); }));
    ibv_dereg_mr(mr);
    EXPECT_EQ(ibv_dealloc_pd(own_pd), 0);
}

TEST_F(Sharing, AnImportedMrHasTheIovaThatItWasRegisteredWith) {
    const Lease lease = open_in(node->new_container(1));
    const Buffer memory = buffer_with(lease, "registered");
    for (const uint64_t iova : {0, 0x7000000}) {
        ibv_mr* mr = ibv_reg_mr_iova(lease.device().pd, memory->addr, memory->length, iova, 0);
        ASSERT_NE(mr, nullptr);
        ImportedMr imported = lease.import_mr(lease.export_mr(mr));
        EXPECT_EQ(reinterpret_cast<uintptr_t>(imported->addr), iova);
        const Buffer target = lease.alloc_buffer(64, kRemote);
        Queue(lease.device().pd)
            .transfer(IBV_WR_RDMA_WRITE, {iova, 10, imported->lkey}, target->iova, target->rkey);
        EXPECT_EQ(text_of(target), "registered");
        imported.reset();
        ibv_dereg_mr(mr);
    }
}

// The simulator refuses the call, and the real driver carries it out.
TEST_F(Sharing, RegisteringAnMrAnewEndsItsToken) {
    const Lease lease = open_in(node->new_container(1));
    const Buffer memory = lease.alloc_buffer(64);
    ibv_mr* mr = ibv_reg_mr(lease.device().pd, memory->addr, 64, 0);
    const Token token = lease.export_mr(mr);
    ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, IBV_ACCESS_LOCAL_WRITE);
    EXPECT_TRUE(refuses(ESTALE, "changed", [&] { lease.import_mr(token); }));
    EXPECT_EQ(lease.import_mr(lease.export_mr(mr))->addr, memory->addr);
    EXPECT_EQ(ibv_dereg_mr(mr), 0);
}

// 256 rounds bring back the handle, the address and all 32 bits of the key.
TEST_F(Sharing, ATokenNeverGivesTheSuccessorOfItsObject) {
    const Lease lease = open_in(node->new_container(1));
    std::array<char, 64> memory{};
    const auto register_memory = [&] {
        return ibv_reg_mr(lease.device().pd, memory.data(), memory.size(), 0);
    };
    ibv_mr* mr = register_memory();
    const uint32_t handle = mr->handle;
    const Token mr_token = lease.export_mr(mr);
    for (int round = 0; round < 256; ++round) {
        ibv_dereg_mr(mr);
        mr = register_memory();
        ASSERT_EQ(mr->handle, handle);
        lease.export_mr(mr);
        ASSERT_TRUE(refuses(ESTALE, "deregistered", [&] { lease.import_mr(mr_token); }));
    }
    ibv_dereg_mr(mr);
    EXPECT_TRUE(refuses(ESTALE, "deregistered", [&] { lease.import_mr(mr_token); }));

    const Token buffer_token = Lease::export_buffer(lease.alloc_buffer(64));
    const Buffer successor = lease.alloc_buffer(64);
    Lease::export_buffer(successor);
    EXPECT_TRUE(refuses(ESTALE, "freed", [&] { lease.import_buffer(buffer_token); }));
    EXPECT_TRUE(
        refuses(ESTALE, "freed", [&] { lease.import_buffer(buffer_token, successor->fd); }));
}

TEST_F(Sharing, TheTokensOfAKilledProcessAreStale) {
    const Environment container = node->new_container(1);
    const Lease lease = open_in(container);
    const Buffer mailbox = lease.alloc_buffer(2 * sizeof(Token));
    auto* tokens = static_cast<Token*>(mailbox->addr);
    ASSERT_EQ(128 + SIGKILL, in_child([&] {
                  const Lease own = open_in(container);
                  const Buffer buffer = own.alloc_buffer(64);
                  tokens[0] = Lease::export_buffer(buffer);
                  tokens[1] = own.export_mr(ibv_reg_mr(own.device().pd, buffer->addr, 64, 0));
                  raise(SIGKILL);
              }));
    EXPECT_TRUE(refuses(ESTALE, "", [&] { lease.import_buffer(tokens[0]); }));
    EXPECT_TRUE(refuses(ESTALE, "", [&] { lease.import_mr(tokens[1]); }));
}

TEST_F(Sharing, ForeignAndDamagedTokensAreRefused) {
    const Lease lease = open_in(node->new_container(0, 1));
    const Lease other = open_in(node->new_container(1));
    const Buffer buffer = lease.alloc_buffer(64);
    ibv_mr* mr = ibv_reg_mr(lease.device().pd, buffer->addr, 64, 0);
    const Token token = Lease::export_buffer(buffer);
    const Token var_token = Lease::export_var(lease.map_var(0));
    EXPECT_TRUE(refuses(ESTALE, "another lease", [&] { other.import_buffer(token); }));
    EXPECT_TRUE(refuses(ESTALE, "another lease", [&] { other.import_mr(lease.export_mr(mr)); }));
    EXPECT_TRUE(refuses(ESTALE, "another lease", [&] { other.import_var(var_token); }));
    EXPECT_TRUE(refuses(ESTALE, "not this lease's", [&] { other.export_mr(mr); }));
    EXPECT_TRUE(refuses(EINVAL, "for a buffer, not an MR", [&] { lease.import_mr(token); }));
    EXPECT_TRUE(refuses(EINVAL, "not a token", [&] { lease.import_var(Token{}); }));
    for (size_t bit = 0; bit < 8 * sizeof token; ++bit) {
        Token damaged = token;
        damaged.bytes[bit / 8] ^= 1 << bit % 8;
        ASSERT_TRUE(refuses(EINVAL, "damaged", [&] { lease.import_buffer(damaged); })) << bit;
    }
    ibv_dereg_mr(mr);
}

TEST_F(Sharing, AVarIsTheSamePageInEveryProcess) {
    const Environment container = node->new_container(0, 1);
    const Lease lease = open_in(container);
    const Var var = lease.map_var(0);
    const Token token = Lease::export_var(var);
    EXPECT_EQ(0, in_child([&] {
                  const Var imported = open_in(container).import_var(token);
                  EXPECT_EQ(imported->page_id, var->page_id);
                  if (nic->emulated()) *static_cast<volatile uint32_t*>(imported->doorbell) = 77;
              }));
    if (nic->emulated()) {
        EXPECT_EQ(*static_cast<volatile uint32_t*>(var->doorbell), 77);
    }
    EXPECT_EQ(count_objects(lease, Object::kVar), 1);
    EXPECT_TRUE(refuses(EDQUOT, "rdma/mlx5-var", [&] { lease.map_var(1); }));
}

TEST_F(Sharing, TheVarQueryIsOffUntilAskedForAndClearWhereItIsMissing) {
    const Environment container = node->new_container(0, 1);
    const Lease lease = open_in(container);
    const uint32_t handle = lease.map_var(0)->handle;
    EXPECT_TRUE(
        refuses(EOPNOTSUPP, "VERBSHARE_OPEN_VAR_QUERY", [&] { lease.map_var_handle(handle); }));
    if (!nic->emulated()) GTEST_SKIP() << "this kernel may use the query's id for something else";
    EXPECT_TRUE(refuses(EOPNOTSUPP, "this kernel has no MLX5_IB_METHOD_VAR_OBJ_QUERY", [&] {
        open_in(container, VERBSHARE_OPEN_VAR_QUERY).map_var_handle(handle);
    }));
}

using ScarceSharing = HolderTest;

TEST_F(ScarceSharing, AnImportSaysWhichDeviceItIsOn) {
    std::vector<std::string> units;
    const pb::Status status = node->status();
    for (const auto& device : status.devices()) {
        units.push_back(unit_id(device.address(), pb::UNIT_KIND_VAR, 0));
    }
    if (units.size() < 2) GTEST_SKIP() << "needs two devices";
    const Lease lease = open_in(node->container({node->allocate(units)}));
    for (const uint32_t index : {0, 1}) {
        const Buffer buffer = lease.alloc_buffer(1, 0, index);
        const Var var = lease.map_var(0, index);
        EXPECT_EQ(lease.import_buffer(Lease::export_buffer(buffer))->device, &lease.device(index));
        EXPECT_EQ(lease.import_var(Lease::export_var(var))->device, &lease.device(index));
    }
}

// This runs on the simulator alone, with the option that adds the query.
using VarQuery = HolderTest;

TEST_F(VarQuery, MapsAnyVarOfTheContext) {
    if (!nic->emulated()) GTEST_SKIP() << "this kernel may use the query's id for something else";
    const Lease lease = open_in(node->new_container(0, 1), VERBSHARE_OPEN_VAR_QUERY);
    const Var known = lease.map_var(0);
    const Var queried = lease.map_var_handle(known->handle);
    EXPECT_EQ(std::tie(queried->index, queried->page_id, queried->length, queried->mmap_offset),
              std::tie(known->index, known->page_id, known->length, known->mmap_offset));

    const auto raw = must(uverbs::alloc_var(lease.device().context->cmd_fd));
    const Var extra = lease.map_var_handle(raw.handle);
    EXPECT_EQ(extra->page_id, raw.page_id);
    EXPECT_EQ(extra->index, VERBSHARE_NO_INDEX);
    EXPECT_TRUE(refuses(EINVAL, "handle", [&] { Lease::export_var(extra); }));
    EXPECT_TRUE(refuses(ESTALE, "not a VAR", [&] { lease.map_var_handle(999); }));
}

}  // namespace
}  // namespace verbshare::test
