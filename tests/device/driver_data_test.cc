// The RC data path of the rigs: what it delivers, and what it refuses.

#include <cstring>

#include "tests/device/bare_verbs.h"

namespace verbshare::test::bare {
namespace {

constexpr int kAllRights =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

// One end of a connection, with a PD and a registered buffer of its own.
struct End {
    explicit End(const std::shared_ptr<ibv_context>& opened)
        : context(opened),
          pd(own(ibv_alloc_pd(context.get()), ibv_dealloc_pd)),
          mr(register_buffer(pd.get(), kAllRights)),
          channel(own(ibv_create_comp_channel(context.get()), ibv_destroy_comp_channel)),
          cq(own(ibv_create_cq(context.get(), 8, nullptr, channel.get(), 0), ibv_destroy_cq)) {
        ibv_qp_init_attr attr{.send_cq = cq.get(),
                              .recv_cq = cq.get(),
                              .cap = {4, 4, 1, 1, 64},
                              .qp_type = IBV_QPT_RC,
                              .sq_sig_all = 1};
        qp = own(ibv_create_qp(pd.get(), &attr), ibv_destroy_qp);
    }

    std::shared_ptr<ibv_mr> register_buffer(ibv_pd* domain, unsigned rights) {
        return own(ibv_reg_mr(domain, buffer.data(), buffer.size(), rights), ibv_dereg_mr);
    }

    void connect(const End& peer, unsigned rights = kAllRights) const {
        ibv_port_attr port{};
        ASSERT_EQ(ibv_query_port(context.get(), 1, &port), 0);
        ibv_qp_attr attr{.path_mtu = IBV_MTU_1024,
                         .dest_qp_num = peer.qp->qp_num,
                         .qp_access_flags = rights,
                         .ah_attr = {.dlid = port.lid, .port_num = 1},
                         .max_rd_atomic = 1,
                         .max_dest_rd_atomic = 1,
                         .min_rnr_timer = 1,
                         .port_num = 1,
                         .timeout = 8,
                         .retry_cnt = 1,
                         .rnr_retry = 1};
        const std::initializer_list<std::pair<ibv_qp_state, int>> steps{
            {IBV_QPS_RESET, 0},
            {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
            {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                              IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
            {IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                              IBV_QP_MAX_QP_RD_ATOMIC}};
        for (const auto& [state, fields] : steps) {
            attr.qp_state = state;
            ASSERT_EQ(ibv_modify_qp(qp.get(), &attr, IBV_QP_STATE | fields), 0);
        }
    }

    ibv_sge range(uint32_t offset = 0, uint32_t length = 16) const {
        return {reinterpret_cast<uintptr_t>(buffer.data()) + offset, length, mr->lkey};
    }

    void expect_message(ibv_sge into) const {
        ibv_recv_wr request{.sg_list = &into, .num_sge = 1};
        ibv_recv_wr* refused = nullptr;
        ASSERT_EQ(ibv_post_recv(qp.get(), &request, &refused), 0);
    }

    // On mlx5 a region's two keys are the same number.
    ibv_wc_status post(ibv_wr_opcode opcode, ibv_sge local, ibv_sge remote = {},
                       unsigned flags = 0) const {
        ibv_send_wr request{.sg_list = &local, .num_sge = 1, .opcode = opcode, .send_flags = flags};
        request.imm_data = 0xabcd;
        request.wr.rdma = {remote.addr, remote.lkey};
        ibv_send_wr* refused = nullptr;
        EXPECT_EQ(ibv_post_send(qp.get(), &request, &refused), 0);
        return completion().status;
    }

    ibv_wc completion() const {
        ibv_wc found{.status = IBV_WC_GENERAL_ERR};
        EXPECT_TRUE(eventually([&] { return ibv_poll_cq(cq.get(), 1, &found) != 0; }));
        return found;
    }

    std::array<char, 64> buffer{};
    std::shared_ptr<ibv_context> context;
    std::shared_ptr<ibv_pd> pd;
    std::shared_ptr<ibv_mr> mr;
    std::shared_ptr<ibv_comp_channel> channel;
    std::shared_ptr<ibv_cq> cq;
    std::shared_ptr<ibv_qp> qp;
};

class DriverData : public NicTest {
protected:
    void SetUp() override {
        NicTest::SetUp();
        if (IsSkipped()) return;
        near = std::make_unique<End>(open_device());
        far = std::make_unique<End>(open_device());
        std::ranges::copy(std::string_view("fifteen letters"), near->buffer.begin());
        reconnect();
    }

    void reconnect() const {
        near->connect(*far);
        far->connect(*near);
    }

    // The status of a write, after which the connection is made anew.
    ibv_wc_status write_status(ibv_sge local, ibv_sge remote) const {
        const ibv_wc_status status = near->post(IBV_WR_RDMA_WRITE, local, remote);
        reconnect();
        return status;
    }

    std::unique_ptr<End> near;
    std::unique_ptr<End> far;
};

ibv_sge under_key(ibv_sge range, uint32_t key) {
    range.lkey = key;
    return range;
}

TEST_F(DriverData, WritesReadsAndSendsArrive) {
    EXPECT_EQ(near->post(IBV_WR_RDMA_WRITE, near->range(), far->range(48)), IBV_WC_SUCCESS);
    EXPECT_STREQ(&far->buffer[48], "fifteen letters");
    EXPECT_EQ(near->post(IBV_WR_RDMA_READ, near->range(16), far->range(48)), IBV_WC_SUCCESS);
    EXPECT_STREQ(&near->buffer[16], "fifteen letters");

    far->expect_message(far->range(0, 32));
    EXPECT_EQ(near->post(IBV_WR_SEND_WITH_IMM, under_key(near->range(), 0), {}, IBV_SEND_INLINE),
              IBV_WC_SUCCESS);
    const ibv_wc received = far->completion();
    EXPECT_EQ(received.opcode, IBV_WC_RECV);
    EXPECT_EQ(received.byte_len, 16U);
    EXPECT_EQ(received.imm_data, 0xabcdU);
    EXPECT_STREQ(far->buffer.data(), "fifteen letters");
}

TEST_F(DriverData, AKeyServesOnlyItsOwnPdRangeAndRights) {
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
    EXPECT_EQ(far->buffer, decltype(far->buffer){});
    EXPECT_EQ(write_status(near->range(), far->range()), IBV_WC_SUCCESS);
}

TEST_F(DriverData, AResponderThatCannotTakeARequestFailsIt) {
    EXPECT_EQ(near->post(IBV_WR_SEND, near->range()), IBV_WC_RNR_RETRY_EXC_ERR);
    EXPECT_EQ(near->post(IBV_WR_SEND, near->range()), IBV_WC_WR_FLUSH_ERR);
    reconnect();
    far->expect_message(far->range(0, 15));
    EXPECT_EQ(near->post(IBV_WR_SEND, near->range()), IBV_WC_REM_INV_REQ_ERR);
    EXPECT_EQ(far->completion().status, IBV_WC_LOC_LEN_ERR);
    reconnect();
    far->connect(*near, IBV_ACCESS_REMOTE_READ);
    EXPECT_EQ(write_status(near->range(), far->range()), IBV_WC_REM_INV_REQ_ERR);
    far->qp.reset();
    EXPECT_EQ(near->post(IBV_WR_RDMA_WRITE, near->range(), far->range()), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(DriverData, AnArmedCqGivesOneEventAndCanBeDestroyedWithItUnread) {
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

}  // namespace
}  // namespace verbshare::test::bare
