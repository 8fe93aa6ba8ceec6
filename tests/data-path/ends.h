#pragma once

#include <cstring>

#include "tests/device/bare_verbs.h"

namespace verbshare::test::bare {

inline constexpr unsigned kAllRights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                       IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr uint32_t kQkey = 0x1234;
inline constexpr uint32_t kImmediate = 0xabcd;
inline constexpr const char* kText = "fifteen letters";

// The device's one port, as a packet's destination.
struct Port {
    explicit Port(ibv_context* context) {
        ibv_port_attr port{};
        EXPECT_EQ(ibv_query_port(context, 1, &port), 0);
        lid = port.lid;
        ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
        // On both rigs, that is the IPv4 address for RoCE v2.
        gid_index = ethernet ? 3 : 0;
        EXPECT_EQ(ibv_query_gid(context, 1, gid_index, &gid), 0);
    }

    ibv_ah_attr route(bool global = false) const {
        return {.grh = {.dgid = gid, .sgid_index = gid_index, .hop_limit = 9},
                .dlid = lid,
                .is_global = global || ethernet,
                .port_num = 1};
    }

    uint16_t lid;
    bool ethernet;
    uint8_t gid_index;
    ibv_gid gid{};
};

// A QP, with a PD, a CQ and a registered buffer of its own.
struct End {
    End(const std::shared_ptr<ibv_context>& opened, ibv_qp_type type)
        : context(opened),
          port(context.get()),
          pd(own(ibv_alloc_pd(context.get()), ibv_dealloc_pd)),
          mr(register_buffer(pd.get(), kAllRights | IBV_ACCESS_MW_BIND)),
          channel(own(ibv_create_comp_channel(context.get()), ibv_destroy_comp_channel)),
          cq(own(ibv_create_cq(context.get(), 15, nullptr, channel.get(), 0), ibv_destroy_cq)) {
        make_qp(type);
    }

    void make_qp(ibv_qp_type type, ibv_srq* srq = nullptr) {
        ibv_qp_init_attr attr{.send_cq = cq.get(),
                              .recv_cq = cq.get(),
                              .srq = srq,
                              .cap = {32, 4, 4, 4, 64},
                              .qp_type = type,
                              .sq_sig_all = 1};
        qp = own(ibv_create_qp(pd.get(), &attr), ibv_destroy_qp);
    }

    std::shared_ptr<ibv_mr> register_buffer(ibv_pd* domain, unsigned rights) {
        return own(ibv_reg_mr(domain, buffer.data(), buffer.size(), rights), ibv_dereg_mr);
    }

    // Takes the QP through a reset to RTS. A datagram QP ignores both arguments.
    void connect(uint32_t peer, unsigned rights = kAllRights) const {
        ibv_qp_attr attr{.path_mtu = IBV_MTU_1024,
                         .qkey = kQkey,
                         .dest_qp_num = peer,
                         .qp_access_flags = rights,
                         .ah_attr = port.route(),
                         .max_rd_atomic = 1,
                         .max_dest_rd_atomic = 1,
                         .min_rnr_timer = 1,
                         .port_num = 1,
                         .timeout = 8,
                         .retry_cnt = 1,
                         .rnr_retry = 1};
        const bool datagram = qp->qp_type == IBV_QPT_UD;
        const auto reliable = [&](int fields) { return qp->qp_type == IBV_QPT_RC ? fields : 0; };
        const int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        const std::initializer_list<std::pair<ibv_qp_state, int>> steps{
            {IBV_QPS_RESET, 0},
            {IBV_QPS_INIT,
             IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)},
            {IBV_QPS_RTR,
             (datagram ? 0 : path) | reliable(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)},
            {IBV_QPS_RTS, IBV_QP_SQ_PSN | reliable(IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                                   IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)}};
        for (const auto& [state, fields] : steps) {
            attr.qp_state = state;
            ASSERT_EQ(ibv_modify_qp(qp.get(), &attr, IBV_QP_STATE | fields), 0);
        }
    }

    void move_to(ibv_qp_state state) const {
        ibv_qp_attr attr{.qp_state = state};
        ASSERT_EQ(ibv_modify_qp(qp.get(), &attr, IBV_QP_STATE), 0);
    }

    ibv_qp_state state() const {
        ibv_qp_attr attr{};
        ibv_qp_init_attr unused{};
        EXPECT_EQ(ibv_query_qp(qp.get(), &attr, IBV_QP_STATE, &unused), 0);
        return attr.qp_state;
    }

    // On mlx5 a region's two keys are the same number, so this serves a peer too.
    ibv_sge range(uint32_t offset = 0, uint32_t length = 16) const {
        return {reinterpret_cast<uintptr_t>(buffer.data()) + offset, length, mr->lkey};
    }

    void expect_message(ibv_sge into) const {
        ibv_recv_wr request{.sg_list = &into, .num_sge = 1};
        ibv_recv_wr* refused = nullptr;
        ASSERT_EQ(ibv_post_recv(qp.get(), &request, &refused), 0);
    }

    void start(ibv_send_wr request) const {
        ibv_send_wr* refused = nullptr;
        EXPECT_EQ(ibv_post_send(qp.get(), &request, &refused), 0);
    }

    ibv_wc_status post(const ibv_send_wr& request) const {
        start(request);
        return completion().status;
    }

    ibv_wc_status post(ibv_wr_opcode opcode, ibv_sge local, ibv_sge remote = {},
                       unsigned flags = 0) const {
        ibv_send_wr request{.sg_list = &local, .num_sge = 1, .opcode = opcode, .send_flags = flags};
        request.imm_data = kImmediate;
        request.wr.rdma = {remote.addr, remote.lkey};
        return post(request);
    }

    ibv_wc completion() const {
        ibv_wc found{.status = IBV_WC_GENERAL_ERR};
        EXPECT_TRUE(eventually([&] { return ibv_poll_cq(cq.get(), 1, &found) != 0; }));
        return found;
    }

    // A sender's completion comes after its receiver's, so there is no need to wait for this.
    bool has_completion() const {
        ibv_wc found{};
        return ibv_poll_cq(cq.get(), 1, &found) != 0;
    }

    bool is_untouched() const { return buffer == decltype(buffer){}; }

    alignas(8) std::array<char, 64> buffer{};
    std::shared_ptr<ibv_context> context;
    Port port;
    std::shared_ptr<ibv_pd> pd;
    std::shared_ptr<ibv_mr> mr;
    std::shared_ptr<ibv_comp_channel> channel;
    std::shared_ptr<ibv_cq> cq;
    std::shared_ptr<ibv_srq> srq;
    std::shared_ptr<ibv_qp> qp;
};

// Two ends in contexts of their own. The near one's buffer starts with kText.
template <ibv_qp_type Type>
class TwoEnds : public NicTest {
protected:
    void SetUp() override {
        NicTest::SetUp();
        if (IsSkipped()) return;
        near = std::make_unique<End>(open_device(), Type);
        far = std::make_unique<End>(open_device(), Type);
        std::ranges::copy(std::string_view(kText), near->buffer.begin());
        reconnect();
    }

    void reconnect() const {
        near->connect(far->qp->qp_num);
        far->connect(near->qp->qp_num);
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

inline ibv_sge under_key(ibv_sge range, uint32_t key) {
    range.lkey = key;
    return range;
}

}  // namespace verbshare::test::bare
