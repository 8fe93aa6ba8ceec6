// UD: addressing, network headers and multicast.

#include "tests/data-path/ends.h"

namespace verbshare::test::bare {
namespace {

constexpr size_t kHeader = sizeof(ibv_grh);

class Datagrams : public TwoEnds<IBV_QPT_UD> {
protected:
    static std::shared_ptr<ibv_ah> handle_for(const End& end, ibv_ah_attr route) {
        return own(ibv_create_ah(end.pd.get(), &route), ibv_destroy_ah);
    }
    static ibv_wc_status send(const End& from, ibv_sge data, const std::shared_ptr<ibv_ah>& handle,
                              uint32_t qp, uint32_t qkey = kQkey) {
        ibv_send_wr request{.sg_list = &data, .num_sge = 1, .opcode = IBV_WR_SEND};
        request.wr.ud = {handle.get(), qp, qkey};
        return from.post(request);
    }
    ibv_wc_status send_to_far(const ibv_ah_attr& route, uint32_t qkey = kQkey) const {
        return send(*near, near->range(), handle_for(*near, route), far->qp->qp_num, qkey);
    }
};

TEST_F(Datagrams, ArriveAfterRoomForAHeaderAndNameTheirSender) {
    far->expect_message(far->range(0, 64));
    EXPECT_EQ(send_to_far(far->port.route()), IBV_WC_SUCCESS);
    const ibv_wc received = far->completion();
    EXPECT_EQ(received.byte_len, kHeader + 16);
    EXPECT_EQ(received.src_qp, near->qp->qp_num);
    EXPECT_EQ(received.slid, near->port.lid);
    EXPECT_EQ((received.wc_flags & IBV_WC_GRH) != 0, far->port.ethernet);
    EXPECT_STREQ(&far->buffer[kHeader], kText);
}

// libibverbs reads the header: a GRH on InfiniBand, and on RoCE v2 an IPv4 header with a checksum.
TEST_F(Datagrams, CanBeAnsweredFromTheirHeader) {
    far->expect_message(far->range(0, 64));
    EXPECT_EQ(send_to_far(far->port.route(true)), IBV_WC_SUCCESS);
    ibv_wc received = far->completion();
    ibv_ah_attr back{};
    ASSERT_EQ(ibv_init_ah_from_wc(far->context.get(), 1, &received,
                                  reinterpret_cast<ibv_grh*>(far->buffer.data()), &back),
              0);
    EXPECT_TRUE(back.is_global);
    EXPECT_EQ(back.grh.sgid_index, far->port.gid_index);
    EXPECT_EQ(std::to_array(back.grh.dgid.raw), std::to_array(near->port.gid.raw));

    near->expect_message(near->range(0, 64));
    EXPECT_EQ(send(*far, far->range(kHeader), handle_for(*far, back), received.src_qp),
              IBV_WC_SUCCESS);
    EXPECT_EQ(near->completion().status, IBV_WC_SUCCESS);
    EXPECT_STREQ(&near->buffer[kHeader], kText);
}

TEST_F(Datagrams, AreLostWithoutAReceiveRequestOrWithAWrongQkeyOrQp) {
    const ibv_ah_attr route = far->port.route();
    EXPECT_EQ(send_to_far(route), IBV_WC_SUCCESS);
    far->expect_message(far->range(0, 64));
    EXPECT_EQ(send_to_far(route, kQkey + 1), IBV_WC_SUCCESS);
    EXPECT_EQ(send(*near, near->range(), handle_for(*near, route), 0xfffffe), IBV_WC_SUCCESS);
    EXPECT_FALSE(far->has_completion());
    EXPECT_TRUE(far->is_untouched());

    constexpr uint32_t kSendersOwn = 1U << 31;
    EXPECT_EQ(send_to_far(route, kSendersOwn), IBV_WC_SUCCESS);
    EXPECT_TRUE(far->has_completion());
}

TEST_F(Datagrams, MustFitTheReceiversBufferAndOnePacket) {
    far->expect_message(far->range(0, kHeader + 15));
    EXPECT_EQ(send_to_far(far->port.route()), IBV_WC_SUCCESS);
    EXPECT_EQ(far->completion().status, IBV_WC_LOC_LEN_ERR);

    std::vector<char> large(4097);
    const auto region =
        own(ibv_reg_mr(near->pd.get(), large.data(), large.size(), 0), ibv_dereg_mr);
    const auto send_large = [&](uint32_t length) {
        return send(*near, {reinterpret_cast<uintptr_t>(large.data()), length, region->lkey},
                    handle_for(*near, far->port.route()), far->qp->qp_num);
    };
    ibv_port_attr port{};
    ASSERT_EQ(ibv_query_port(near->context.get(), 1, &port), 0);
    EXPECT_EQ(send_large(128U << port.active_mtu), IBV_WC_SUCCESS);
    EXPECT_EQ(send_large(large.size()), IBV_WC_LOC_LEN_ERR);
}

TEST_F(Datagrams, ToAGroupReachEachQpWhileItIsAttached) {
    constexpr uint16_t kGroupLid = 0xc001;
    // 239.1.2.3, as an IPv4 group's GID is written.
    const ibv_gid group{.raw = {0xff, 0x0e, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 239, 1, 2, 3}};
    End third(open_device(), IBV_QPT_UD);
    third.connect(0);
    ibv_ah_attr route = near->port.route(true);
    route.grh.dgid = group;
    route.dlid = kGroupLid;
    const auto handle = handle_for(*near, route);
    for (End* member : {far.get(), &third}) {
        ASSERT_EQ(ibv_attach_mcast(member->qp.get(), &group, kGroupLid), 0);
        member->expect_message(member->range(0, 64));
        member->expect_message(member->range(0, 64));
    }
    EXPECT_EQ(send(*near, near->range(), handle, 0xffffff), IBV_WC_SUCCESS);
    for (End* member : {far.get(), &third}) {
        EXPECT_EQ(member->completion().src_qp, near->qp->qp_num);
        EXPECT_STREQ(&member->buffer[kHeader], kText);
    }
    EXPECT_EQ(ibv_detach_mcast(third.qp.get(), &group, kGroupLid), 0);
    EXPECT_EQ(send(*near, near->range(), handle, 0xffffff), IBV_WC_SUCCESS);
    EXPECT_TRUE(far->has_completion());
    EXPECT_FALSE(third.has_completion());
    EXPECT_EQ(ibv_detach_mcast(far->qp.get(), &group, kGroupLid), 0);
}

}  // namespace
}  // namespace verbshare::test::bare
