// CQs, QPs and RMPs that a program makes with firmware commands, and drives without libmlx5. The
// commands' layouts are the model's own: UCX and rdma-core's suite are what check those.

#include <atomic>
#include <bit>
#include <random>

#include "sim/model/commands.h"
#include "tests/data-path/ends.h"

namespace verbshare::test::bare {
namespace {

namespace model = sim::model;
using model::make_command;
using sim::Bytes;

constexpr uint32_t kLogSlots = 4;
constexpr uint32_t kSlots = 1 << kLogSlots;

struct alignas(4096) Rings {
    struct Receive {
        mlx5_wqe_srq_next_seg link;
        mlx5_wqe_data_seg data;
    };
    struct Send {
        mlx5_wqe_ctrl_seg control;
        std::array<mlx5_wqe_data_seg, 3> segments;
    };
    using Record = std::array<std::atomic<uint32_t>, 2>;

    std::array<Send, kSlots> sends;
    alignas(4096) std::array<mlx5_cqe64, kSlots> completions;
    alignas(4096) std::array<Receive, kSlots> receives;
    Record qp_record, cq_record, rmp_record;
};

struct DevxObject {
    std::shared_ptr<mlx5dv_devx_obj> handle;
    uint32_t number = 0;
    model::Status status = model::Status::kOk;
};

// The far end's QP is one of DEVX, which receives from an RMP.
class Devx : public TwoEnds<IBV_QPT_RC> {
protected:
    void SetUp() override {
        TwoEnds::SetUp();
        if (IsSkipped()) return;
        page = own(mlx5dv_devx_alloc_uar(far->context.get(), 0), mlx5dv_devx_free_uar);
        umem = own(mlx5dv_devx_umem_reg(far->context.get(), rings.get(), sizeof *rings,
                                        IBV_ACCESS_LOCAL_WRITE),
                   mlx5dv_devx_umem_dereg);
        for (mlx5_cqe64& entry : rings->completions) {
            entry.op_own = MLX5_CQE_INVALID << 4;
        }
        cq = create(cq_command());
        rmp = create(rmp_command());
        qp = create(qp_command());
        ASSERT_TRUE(cq.handle && rmp.handle && qp.handle);
        connect();
    }

    DevxObject create(const Bytes& command) const {
        Bytes response(model::command::kHeaderSize);
        mlx5dv_devx_obj* made = mlx5dv_devx_obj_create(
            far->context.get(), command.data(), command.size(), response.data(), response.size());
        if (made == nullptr) return {.status = static_cast<model::Status>(response[0])};
        return {own(made, mlx5dv_devx_obj_destroy),
                static_cast<uint32_t>(get(response, model::command::kNumber))};
    }

    static model::Status modify(const DevxObject& object, const Bytes& command) {
        Bytes response(model::command::kHeaderSize);
        const int error = mlx5dv_devx_obj_modify(object.handle.get(), command.data(),
                                                 command.size(), response.data(), response.size());
        EXPECT_EQ(error, response[0] == 0 ? 0 : EREMOTEIO);
        return static_cast<model::Status>(response[0]);
    }

    Bytes queue_command(model::Opcode opcode, const model::Placement& placement, size_t ring,
                        size_t record) const {
        Bytes command = make_command(opcode);
        set(command, placement.ring_umem, umem->umem_id);
        set(command, placement.ring_offset, ring);
        set(command, placement.record_umem, umem->umem_id);
        set(command, placement.record_address, record);
        return command;
    }

    Bytes cq_command() const {
        Bytes command = queue_command(model::kCreateCq, model::cq::kPlacement,
                                      offsetof(Rings, completions), offsetof(Rings, cq_record));
        uint32_t eq = 0;
        EXPECT_EQ(mlx5dv_devx_query_eqn(far->context.get(), 0, &eq), 0);
        set(command, model::cq::kEq, eq);
        set(command, model::cq::kPage, page->page_id);
        set(command, model::cq::kLogSize, kLogSlots);
        return command;
    }

    Bytes rmp_command() const {
        Bytes command = queue_command(model::kCreateRmp, model::rmp::kPlacement,
                                      offsetof(Rings, receives), offsetof(Rings, rmp_record));
        set(command, model::rmp::kPd, pd_number(*far));
        set(command, model::rmp::kLogSize, kLogSlots);
        set(command, model::rmp::kLogStride, std::countr_zero(sizeof(Rings::Receive)));
        return command;
    }

    Bytes qp_command() const {
        Bytes command = queue_command(model::kCreateQp, model::qp::kPlacement,
                                      offsetof(Rings, sends), offsetof(Rings, qp_record));
        set(command, model::qp::kPd, pd_number(*far));
        set(command, model::qp::kPage, page->page_id);
        set(command, model::qp::kSendCq, cq.number);
        set(command, model::qp::kReceiveCq, cq.number);
        set(command, model::qp::kLogSendBlocks, kLogSlots);
        set(command, model::qp::kReceives, model::qp::kFromRmp);
        set(command, model::qp::kRmp, rmp.number);
        return command;
    }

    static uint32_t pd_number(const End& end) {
        mlx5dv_pd found{};
        mlx5dv_obj wanted{.pd = {end.pd.get(), &found}};
        EXPECT_EQ(mlx5dv_init_obj(&wanted, MLX5DV_OBJ_PD), 0);
        return found.pdn;
    }

    void connect() {
        for (const model::Opcode step :
             {model::kToReset, model::kResetToInit, model::kInitToRtr, model::kRtrToRts}) {
            Bytes command = make_command(step, qp.number);
            set(command, model::qp::kPort, 1);
            set(command, model::qp::kRemoteQp, near->qp->qp_num);
            set(command, model::qp::kRemoteLid, near->port.lid);
            set_bytes(command, model::qp::kRemoteGid, near->port.gid.raw);
            set(command, model::qp::kAckTimeout, 8);
            ASSERT_EQ(modify(qp, command), model::Status::kOk);
            rings->qp_record[MLX5_SND_DBR] = sent = 0;
        }
        near->connect(qp.number);
    }

    static mlx5_wqe_data_seg segment_for(ibv_sge range) {
        return {htobe32(range.length), htobe32(range.lkey), htobe64(range.addr)};
    }

    void ring(size_t offset) const {
        std::atomic_ref(static_cast<uint64_t*>(page->base_addr)[offset / 8]) = 1;
    }

    // Posts a request of `count` segments after its control segment.
    void post(uint8_t opcode, uint8_t count, const std::array<mlx5_wqe_data_seg, 3>& segments) {
        Rings::Send& request = rings->sends[sent % kSlots];
        mlx5dv_set_ctrl_seg(&request.control, sent, opcode, 0, qp.number, MLX5_WQE_CTRL_CQ_UPDATE,
                            1 + count, 0, 0);
        request.segments = segments;
        rings->qp_record[MLX5_SND_DBR] = htobe32(++sent);
        ring(0x800);
    }

    void offer(uint16_t slot, uint16_t next, ibv_sge into) {
        rings->receives[slot] = {{.next_wqe_index = htobe16(next)}, segment_for(into)};
        rings->rmp_record[0] = htobe32(++offered);
    }

    mlx5_cqe64 completion() {
        mlx5_cqe64& entry = rings->completions[polled % kSlots];
        EXPECT_TRUE(eventually([&] {
            const uint8_t last = std::atomic_ref(entry.op_own);
            return last >> 4 != MLX5_CQE_INVALID && (last & 1U) == polled / kSlots % 2;
        }));
        const mlx5_cqe64 found = entry;
        rings->cq_record[0] = htobe32(++polled);
        return found;
    }

    std::unique_ptr<Rings> rings = std::make_unique<Rings>();
    std::shared_ptr<mlx5dv_devx_uar> page;
    std::shared_ptr<mlx5dv_devx_umem> umem;
    DevxObject cq, rmp, qp;
    uint32_t sent = 0, offered = 0, polled = 0;
};

TEST_F(Devx, QueuesExchangeMessagesWithThoseOfVerbs) {
    // The RMP's requests are a linked list, in any order.
    offer(0, 9, far->range(0));
    offer(9, 1, far->range(32));
    for (const uint16_t slot : {0, 9}) {
        EXPECT_EQ(near->post(IBV_WR_SEND, near->range()), IBV_WC_SUCCESS);
        const mlx5_cqe64 received = completion();
        EXPECT_EQ(received.op_own >> 4, MLX5_CQE_RESP_SEND);
        EXPECT_EQ(be16toh(received.wqe_counter), slot);
        EXPECT_EQ(be32toh(received.byte_cnt), 16U);
    }
    near->expect_message(near->range(48));
    post(MLX5_OPCODE_SEND, 1, {segment_for(far->range(32))});
    EXPECT_EQ(completion().op_own >> 4, MLX5_CQE_REQ);
    EXPECT_EQ(near->completion().status, IBV_WC_SUCCESS);
    EXPECT_STREQ(&near->buffer[48], kText);
}

TEST_F(Devx, AnArmedCqTellsItsSubscriber) {
    const auto channel =
        own(mlx5dv_devx_create_event_channel(far->context.get(),
                                             MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA),
            mlx5dv_devx_destroy_event_channel);
    uint16_t completed = 0;
    ASSERT_EQ(mlx5dv_devx_subscribe_devx_event(channel.get(), cq.handle.get(), sizeof completed,
                                               &completed, 77),
              0);
    rings->cq_record[1] = 0;
    ring(MLX5_CQ_DOORBELL);
    post(MLX5_OPCODE_NOP, 0, {});
    ASSERT_TRUE(eventually([&] { return poll_now(channel->fd) != 0; }));
    uint64_t cookie = 0;
    EXPECT_EQ(read(channel->fd, &cookie, sizeof cookie), 8);
    EXPECT_EQ(cookie, 77U);
}

// UCX makes such a key for each region, at an address that differs from the region's.
TEST_F(Devx, AnIndirectKeyJoinsRangesOfOthersAtAnAddressOfItsOwn) {
    namespace mkey = model::mkey;
    constexpr uint64_t kStart = 0x1008;
    qp = {};
    reconnect();
    for (const mkey::Mode mode : {mkey::kIndirect, mkey::kIndirectPages}) {
        Bytes command = make_command(model::kCreateMkey);
        set(command, mkey::kModeLow, mode);
        set(command, mkey::kRemoteWrite, 1);
        set(command, mkey::kPd, pd_number(*far));
        set(command, mkey::kQp, mkey::kAnyQp);
        set(command, mkey::kStart, kStart);
        set(command, mkey::kLength, 32);
        set(command, mkey::kLogPageSize, 4);
        set(command, mkey::kListCapacity, 2);
        const std::array ranges{segment_for(far->range(48)), segment_for(far->range(0))};
        command.resize(command.size() + sizeof ranges);
        memcpy(&command[model::command::kSize], ranges.data(), sizeof ranges);
        const DevxObject key = create(command);
        far->buffer = {};
        EXPECT_EQ(write_status(near->range(), {kStart + 17, 16, key.number << 8}),
                  IBV_WC_REM_ACCESS_ERR);
        EXPECT_EQ(write_status(near->range(), {kStart + 8, 16, key.number << 8}), IBV_WC_SUCCESS);
        EXPECT_EQ(std::string(&far->buffer[56], 8) + far->buffer.data(), kText);
    }
}

// UCX asks every NIC, and prints an error if it is refused.
TEST_F(Devx, NoPortsAreAggregated) {
    const std::array<uint8_t, 16> query_lag{0x08, 0x42};
    Bytes response(16, 0xff);
    EXPECT_EQ(mlx5dv_devx_general_cmd(far->context.get(), query_lag.data(), query_lag.size(),
                                      response.data(), response.size()),
              0);
    EXPECT_EQ(response, Bytes(16));
}

TEST_F(Devx, ABadCommandIsRefusedAndLeavesNothing) {
    using model::Status;
    const Counts before = nic->books();
    const auto status = [&](Bytes command, sim::Field field, uint64_t value) {
        set(command, field, value);
        return create(command).status;
    };
    EXPECT_EQ(status(cq_command(), model::cq::kLogSize, 12), Status::kBadParameter);
    EXPECT_EQ(status(cq_command(), model::cq::kPlacement.record_address, sizeof(Rings)),
              Status::kBadParameter);
    EXPECT_EQ(status(cq_command(), model::cq::kPage, 1), Status::kBadResource);
    EXPECT_EQ(status(rmp_command(), model::rmp::kPlacement.ring_offset, UINT64_MAX),
              Status::kBadParameter);
    EXPECT_EQ(status(rmp_command(), model::rmp::kPd, pd_number(*near)), Status::kBadResource);
    EXPECT_EQ(status(qp_command(), model::qp::kLogSendBlocks, 12), Status::kBadParameter);
    EXPECT_EQ(status(qp_command(), model::qp::kSendCq, 0xfffff), Status::kBadResource);
    EXPECT_EQ(modify(qp, make_command(model::kInitToRtr, qp.number)), Status::kBadQpState);
    EXPECT_EQ(nic->books(), before);
}

TEST_F(Devx, AnObjectThatAQpUsesCannotBeDestroyed) {
    EXPECT_NE(mlx5dv_devx_obj_destroy(cq.handle.get()), 0);
    EXPECT_NE(mlx5dv_devx_obj_destroy(rmp.handle.get()), 0);
    EXPECT_NE(mlx5dv_devx_umem_dereg(umem.get()), 0);
    post(MLX5_OPCODE_NOP, 0, {});
    EXPECT_EQ(completion().op_own >> 4, MLX5_CQE_REQ);
}

TEST_F(Devx, AGarbledRequestCompletesAndChangesNoMemoryOfThePeer) {
    std::mt19937 random(seed());
    const std::array<uint8_t, 8> opcodes{MLX5_OPCODE_SEND,       MLX5_OPCODE_SEND_INVAL,
                                         MLX5_OPCODE_RDMA_WRITE, MLX5_OPCODE_RDMA_READ,
                                         MLX5_OPCODE_ATOMIC_CS,  MLX5_OPCODE_ATOMIC_FA,
                                         MLX5_OPCODE_UMR,        0xff};
    const auto before = near->buffer;
    for (int round = 0; round < rounds(40, 2000); ++round) {
        std::array<mlx5_wqe_data_seg, 3> segments{};
        for (mlx5_wqe_data_seg& segment : segments) {
            const std::array<uint32_t, 4> lengths{8, 65, MLX5_INLINE_SEG | 8, UINT32_MAX};
            segment = segment_for(far->range(random() % 80, lengths[random() % lengths.size()]));
        }
        post(opcodes[random() % opcodes.size()], random() % 4, segments);
        const int kind = completion().op_own >> 4;
        ASSERT_TRUE(kind == MLX5_CQE_REQ || kind == MLX5_CQE_REQ_ERR) << "round " << round;
        connect();
    }
    EXPECT_EQ(near->buffer, before);
}

}  // namespace
}  // namespace verbshare::test::bare
