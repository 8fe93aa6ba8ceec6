// RC and UC: what they deliver, and what they refuse.

#include <fstream>
#include <random>

#include "tests/data-path/ends.h"

namespace verbshare::test::bare {
namespace {

using Reliable = TwoEnds<IBV_QPT_RC>;
using Unreliable = TwoEnds<IBV_QPT_UC>;

TEST_F(Reliable, WritesReadsAndSendsArrive) {
    EXPECT_EQ(near->post(IBV_WR_RDMA_WRITE, near->range(), far->range(48)), IBV_WC_SUCCESS);
    EXPECT_STREQ(&far->buffer[48], kText);
    EXPECT_EQ(near->post(IBV_WR_RDMA_READ, near->range(16), far->range(48)), IBV_WC_SUCCESS);
    EXPECT_STREQ(&near->buffer[16], kText);

    far->expect_message(far->range(0, 32));
    EXPECT_EQ(near->post(IBV_WR_SEND_WITH_IMM, under_key(near->range(), 0), {}, IBV_SEND_INLINE),
              IBV_WC_SUCCESS);
    const ibv_wc received = far->completion();
    EXPECT_EQ(received.opcode, IBV_WC_RECV);
    EXPECT_EQ(received.byte_len, 16U);
    EXPECT_EQ(received.imm_data, kImmediate);
    EXPECT_STREQ(far->buffer.data(), kText);
}

TEST_F(Reliable, AKeyServesOnlyItsOwnPdRangeAndRights) {
    const auto other_pd = own(ibv_alloc_pd(far->context.get()), ibv_dealloc_pd);
    const auto on_other_pd = far->register_buffer(other_pd.get(), kAllRights);
    const auto read_only = far->register_buffer(far->pd.get(), IBV_ACCESS_REMOTE_READ);
    const uint32_t freed = far->register_buffer(far->pd.get(), kAllRights)->rkey;
    for (const uint32_t key : {on_other_pd->rkey, read_only->rkey, freed, far->mr->rkey ^ 1}) {
        EXPECT_EQ(write_status(near->range(), under_key(far->range(), key)), IBV_WC_REM_ACCESS_ERR);
        EXPECT_EQ(next_event(far->context.get()), IBV_EVENT_QP_ACCESS_ERR);
    }
    EXPECT_EQ(write_status(near->range(), far->range(49)), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(write_status(far->range(), far->range()), IBV_WC_LOC_PROT_ERR);
    EXPECT_EQ(write_status(near->range(49), far->range()), IBV_WC_LOC_PROT_ERR);
    EXPECT_TRUE(far->is_untouched());
    EXPECT_EQ(write_status(near->range(), far->range()), IBV_WC_SUCCESS);
}

TEST_F(Reliable, AResponderThatCannotTakeARequestFailsIt) {
    EXPECT_EQ(near->post(IBV_WR_SEND, near->range()), IBV_WC_RNR_RETRY_EXC_ERR);
    EXPECT_EQ(near->post(IBV_WR_SEND, near->range()), IBV_WC_WR_FLUSH_ERR);
    reconnect();
    far->expect_message(far->range(0, 15));
    EXPECT_EQ(near->post(IBV_WR_SEND, near->range()), IBV_WC_REM_INV_REQ_ERR);
    EXPECT_EQ(far->completion().status, IBV_WC_LOC_LEN_ERR);
    reconnect();
    far->connect(near->qp->qp_num, IBV_ACCESS_REMOTE_READ);
    EXPECT_EQ(write_status(near->range(), far->range()), IBV_WC_REM_INV_REQ_ERR);
    far->qp.reset();
    EXPECT_EQ(near->post(IBV_WR_RDMA_WRITE, near->range(), far->range()), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Reliable, AnArmedCqGivesOneEventAndCanBeDestroyedWithItUnread) {
    const auto write = [&] { return near->post(IBV_WR_RDMA_WRITE, near->range(), far->range()); };
    const auto signalled = [&] { return poll_now(near->channel->fd) != 0; };
    ibv_cq* cq = nullptr;
    void* unused = nullptr;
    for (int round = 0; round < 5; ++round) {
        EXPECT_EQ(write(), IBV_WC_SUCCESS);
        EXPECT_FALSE(signalled());
        ibv_req_notify_cq(near->cq.get(), 0);
        EXPECT_EQ(write(), IBV_WC_SUCCESS);
        ASSERT_TRUE(eventually(signalled));
        if (round == 4) break;
        ASSERT_EQ(ibv_get_cq_event(near->channel.get(), &cq, &unused), 0);
        ibv_ack_cq_events(cq, 1);
    }
    near->qp.reset();
    near->cq.reset();
    EXPECT_FALSE(signalled());
}

TEST_F(Reliable, ACqThatIsArmedForSolicitedMessagesIgnoresOthers) {
    ibv_req_notify_cq(far->cq.get(), 1);
    for (const unsigned flags : {0, 0, static_cast<int>(IBV_SEND_SOLICITED)}) {
        EXPECT_EQ(poll_now(far->channel->fd), 0);
        far->expect_message(far->range());
        EXPECT_EQ(near->post(IBV_WR_SEND, near->range(), {}, flags), IBV_WC_SUCCESS);
    }
    EXPECT_TRUE(eventually([&] { return poll_now(far->channel->fd) != 0; }));
}

TEST_F(Reliable, ACqThatOverflowsSaysSo) {
    for (int i = 0; i < near->cq->cqe + 2; ++i) {
        near->start({.opcode = IBV_WR_RDMA_WRITE});
    }
    EXPECT_EQ(next_event(near->context.get()), IBV_EVENT_CQ_ERR);
}

TEST_F(Reliable, ACqKeepsItsEntriesThroughAResizeAndCannotShrinkBelowThem) {
    uint64_t posted = 0;
    const auto write = [&](int count) {
        while (count-- > 0) {
            near->start({.wr_id = posted++, .opcode = IBV_WR_RDMA_WRITE});
        }
    };
    write(6);
    EXPECT_EQ(ibv_resize_cq(near->cq.get(), 3), EINVAL);
    ASSERT_EQ(ibv_resize_cq(near->cq.get(), 20), 0);
    EXPECT_EQ(near->cq->cqe, 31);
    write(20);
    for (uint64_t id = 0; id < posted; ++id) {
        EXPECT_EQ(near->completion().wr_id, id);
    }
    ASSERT_EQ(ibv_resize_cq(near->cq.get(), 3), 0);
    for (int i = 0; i < 9; ++i) {
        EXPECT_EQ(near->post(IBV_WR_RDMA_WRITE, near->range(), far->range()), IBV_WC_SUCCESS);
    }
}

TEST_F(Reliable, AMessageIsTheSameHoweverItsTwoListsAreCut) {
    std::mt19937 random(seed());
    // Four pieces that lie in the buffer in reverse order, and their bytes in the list's order.
    const auto cut = [&](const End& end) {
        std::array<uint32_t, 5> edges{0, 64};
        std::generate(edges.begin() + 2, edges.end(), [&] { return random() % 65; });
        std::ranges::sort(edges, std::greater());
        std::array<ibv_sge, 4> list{};
        for (size_t i = 0; i < list.size(); ++i) {
            list[i] = end.range(edges[i + 1], edges[i] - edges[i + 1]);
        }
        return list;
    };
    const auto joined = [](const std::array<ibv_sge, 4>& list) {
        std::string bytes;
        for (const ibv_sge& piece : list) {
            bytes.append(reinterpret_cast<const char*>(piece.addr), piece.length);
        }
        return bytes;
    };
    // More than a lap of every ring.
    for (int round = 0; round < rounds(150, 2000); ++round) {
        std::ranges::generate(near->buffer, std::ref(random));
        auto from = cut(*near);
        auto into = cut(*far);
        ibv_recv_wr receive{.sg_list = into.data(), .num_sge = into.size()};
        ibv_recv_wr* refused = nullptr;
        ASSERT_EQ(ibv_post_recv(far->qp.get(), &receive, &refused), 0);
        ASSERT_EQ(near->post({.sg_list = from.data(),
                              .num_sge = from.size(),
                              .opcode = IBV_WR_SEND,
                              .send_flags = random() % 2 == 0 ? 0U : unsigned{IBV_SEND_INLINE}}),
                  IBV_WC_SUCCESS);
        ASSERT_EQ(far->completion().byte_len, 64U);
        ASSERT_EQ(joined(into), joined(from)) << "round " << round;
    }
}

class Atomics : public Reliable {
protected:
    ibv_wc_status apply(ibv_wr_opcode opcode, ibv_sge remote, uint64_t operand,
                        uint64_t swap = 0) const {
        ibv_sge local = near->range(16, 8);
        ibv_send_wr request{.sg_list = &local, .num_sge = 1, .opcode = opcode};
        request.wr.atomic = {remote.addr, operand, swap, remote.lkey};
        return near->post(request);
    }
    // What was fetched, and what is there now.
    std::pair<uint64_t, uint64_t> words() const {
        std::pair<uint64_t, uint64_t> both;
        memcpy(&both.first, &near->buffer[16], sizeof both.first);
        memcpy(&both.second, far->buffer.data(), sizeof both.second);
        return both;
    }
};

TEST_F(Atomics, AddAndSwapInTheHostsByteOrder) {
    using Words = std::pair<uint64_t, uint64_t>;
    ibv_device_attr device{};
    ASSERT_EQ(ibv_query_device(near->context.get(), &device), 0);
    EXPECT_EQ(device.atomic_cap, IBV_ATOMIC_HCA);
    EXPECT_EQ(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, far->range(), 0xff), IBV_WC_SUCCESS);
    EXPECT_EQ(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, far->range(), 2), IBV_WC_SUCCESS);
    EXPECT_EQ(words(), Words(0xff, 0x101));
    EXPECT_EQ(apply(IBV_WR_ATOMIC_CMP_AND_SWP, far->range(), 0xff, 7), IBV_WC_SUCCESS);
    EXPECT_EQ(words(), Words(0x101, 0x101));
    EXPECT_EQ(apply(IBV_WR_ATOMIC_CMP_AND_SWP, far->range(), 0x101, 7), IBV_WC_SUCCESS);
    EXPECT_EQ(words(), Words(0x101, 7));
}

TEST_F(Atomics, NeedAnAlignedWordAndTheRightOnBothKeyAndQp) {
    const unsigned other_rights = kAllRights & ~IBV_ACCESS_REMOTE_ATOMIC;
    const auto plain = far->register_buffer(far->pd.get(), other_rights);
    for (const ibv_wr_opcode opcode : {IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP}) {
        const auto status = [&](ibv_sge remote) {
            const ibv_wc_status found =
                apply(opcode, remote, opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 1 : 0, 1);
            reconnect();
            return found;
        };
        EXPECT_EQ(status(far->range(4)), IBV_WC_REM_INV_REQ_ERR);
        EXPECT_EQ(status(far->range(64)), IBV_WC_REM_ACCESS_ERR);
        EXPECT_EQ(status(under_key(far->range(), plain->rkey)), IBV_WC_REM_ACCESS_ERR);
        far->connect(near->qp->qp_num, other_rights);
        EXPECT_EQ(status(far->range()), IBV_WC_REM_INV_REQ_ERR);
    }
    EXPECT_TRUE(far->is_untouched());
}

TEST_F(Unreliable, WritesAndSendsArrive) {
    far->expect_message({});
    EXPECT_EQ(near->post(IBV_WR_RDMA_WRITE_WITH_IMM, near->range(), far->range(48)),
              IBV_WC_SUCCESS);
    const ibv_wc written = far->completion();
    EXPECT_EQ(written.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
    EXPECT_EQ(written.imm_data, kImmediate);
    EXPECT_STREQ(&far->buffer[48], kText);

    far->expect_message(far->range());
    EXPECT_EQ(near->post(IBV_WR_SEND, near->range()), IBV_WC_SUCCESS);
    EXPECT_EQ(far->completion().byte_len, 16U);
    EXPECT_STREQ(far->buffer.data(), kText);
}

TEST_F(Unreliable, WhatTheResponderCannotTakeIsLostInSilence) {
    EXPECT_EQ(near->post(IBV_WR_SEND, near->range()), IBV_WC_SUCCESS);
    EXPECT_EQ(near->post(IBV_WR_RDMA_WRITE, near->range(), far->range(49)), IBV_WC_SUCCESS);
    EXPECT_TRUE(far->is_untouched());
    EXPECT_FALSE(far->has_completion());
    EXPECT_EQ(far->state(), IBV_QPS_RTS);
    far->qp.reset();
    EXPECT_EQ(near->post(IBV_WR_SEND, near->range()), IBV_WC_SUCCESS);
}

TEST_F(Unreliable, AFailedSendStopsOnlySendingUntilTheQpIsMovedBack) {
    EXPECT_EQ(near->post(IBV_WR_SEND, near->range(49)), IBV_WC_LOC_PROT_ERR);
    EXPECT_EQ(near->state(), IBV_QPS_SQE);
    EXPECT_EQ(near->post(IBV_WR_SEND, near->range()), IBV_WC_WR_FLUSH_ERR);
    near->expect_message(near->range(32));
    EXPECT_EQ(far->post(IBV_WR_SEND, far->range()), IBV_WC_SUCCESS);
    EXPECT_EQ(near->completion().status, IBV_WC_SUCCESS);

    ibv_qp_attr attr{.qp_state = IBV_QPS_RTS, .cur_qp_state = IBV_QPS_SQE};
    ASSERT_EQ(ibv_modify_qp(near->qp.get(), &attr, IBV_QP_STATE | IBV_QP_CUR_STATE), 0);
    EXPECT_EQ(near->post(IBV_WR_RDMA_WRITE, near->range(), far->range()), IBV_WC_SUCCESS);
    EXPECT_STREQ(far->buffer.data(), kText);
}

class SharedReceives : public Reliable {
protected:
    void SetUp() override {
        Reliable::SetUp();
        if (IsSkipped()) return;
        ibv_srq_init_attr attr{.attr = {.max_wr = 7, .max_sge = 1}};
        far->srq = own(ibv_create_srq(far->pd.get(), &attr), ibv_destroy_srq);
        replace_far_qp();
    }
    void replace_far_qp() const {
        far->make_qp(IBV_QPT_RC, far->srq.get());
        reconnect();
    }
    void offer(uint32_t slot) const {
        ibv_sge into = far->range(16 * slot);
        ibv_recv_wr request{.wr_id = slot, .sg_list = &into, .num_sge = 1};
        ibv_recv_wr* refused = nullptr;
        ASSERT_EQ(ibv_post_srq_recv(far->srq.get(), &request, &refused), 0);
    }
    // Returns the slot that the message took.
    uint64_t deliver() const {
        EXPECT_EQ(near->post(IBV_WR_SEND, near->range()), IBV_WC_SUCCESS);
        const ibv_wc received = far->completion();
        EXPECT_EQ(received.qp_num, far->qp->qp_num);
        EXPECT_STREQ(&far->buffer.at(16 * received.wr_id), kText);
        far->buffer = {};
        return received.wr_id;
    }
    uint32_t limit() const {
        ibv_srq_attr attr{};
        EXPECT_EQ(ibv_query_srq(far->srq.get(), &attr), 0);
        return attr.srq_limit;
    }
};

TEST_F(SharedReceives, AreTakenInOrderUntilThereIsNone) {
    offer(0);
    for (uint32_t sent = 0; sent < 20; ++sent) {
        offer((sent + 1) % 4);
        EXPECT_EQ(deliver(), sent % 4);
    }
    deliver();
    EXPECT_EQ(near->post(IBV_WR_SEND, near->range()), IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST_F(SharedReceives, FallingBelowTheLimitGivesOneEvent) {
    for (const uint32_t slot : {0, 1, 2, 3}) {
        offer(slot);
    }
    ibv_srq_attr attr{.srq_limit = 3};
    ASSERT_EQ(ibv_modify_srq(far->srq.get(), &attr, IBV_SRQ_LIMIT), 0);
    deliver();
    EXPECT_EQ(limit(), 3U);
    deliver();
    EXPECT_EQ(next_event(far->context.get()), IBV_EVENT_SRQ_LIMIT_REACHED);
    EXPECT_EQ(limit(), 0U);
    deliver();
    // A second limit event would come before this one.
    far->move_to(IBV_QPS_ERR);
    EXPECT_EQ(next_event(far->context.get()), IBV_EVENT_QP_LAST_WQE_REACHED);
}

TEST_F(SharedReceives, OutlastAQpThatFails) {
    offer(2);
    far->move_to(IBV_QPS_ERR);
    EXPECT_EQ(next_event(far->context.get()), IBV_EVENT_QP_LAST_WQE_REACHED);
    EXPECT_FALSE(far->has_completion());
    EXPECT_EQ(ibv_destroy_srq(far->srq.get()), EBUSY);
    replace_far_qp();
    EXPECT_EQ(deliver(), 2U);
}

TEST_F(Reliable, TheNicCountsThePayloadThatItTakes) {
    const auto carried = [&] {
        const char* sysfs = getenv("SYSFS_PATH");
        std::ifstream file(Path(sysfs != nullptr ? sysfs : "/sys") / "bus/pci/devices" /
                           nic->address() / "firmware_traffic");
        std::string name;
        int64_t bytes = -1;
        file >> name >> bytes;
        return bytes;
    };
    // The count is published after the completions, so that of an earlier test may be on its way.
    reconnect();
    const int64_t before = carried();
    EXPECT_EQ(write_status(near->range(), far->range(49)), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(write_status(near->range(0, 11), far->range()), IBV_WC_SUCCESS);
    EXPECT_TRUE(eventually([&] { return carried() == before + 11; }));
}

}  // namespace
}  // namespace verbshare::test::bare
