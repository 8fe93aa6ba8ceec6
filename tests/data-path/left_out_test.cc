// What the model leaves out is not advertised, and asking for it gives EOPNOTSUPP.

#include <fcntl.h>

#include "tests/data-path/ends.h"

namespace verbshare::test::bare {
namespace {

class LeftOut : public TwoEnds<IBV_QPT_RC> {
protected:
    ibv_context* context() const { return near->context.get(); }
    ibv_device_attr_ex device() const {
        ibv_device_attr_ex attr{};
        EXPECT_EQ(ibv_query_device_ex(context(), nullptr, &attr), 0);
        return attr;
    }
};

TEST_F(LeftOut, Xrc) {
    EXPECT_EQ(device().orig_attr.device_cap_flags & IBV_DEVICE_XRC, 0U);
    ibv_xrcd_init_attr attr{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
    EXPECT_EQ(refusal(ibv_open_xrcd(context(), &attr)), EOPNOTSUPP);
}

TEST_F(LeftOut, DynamicConnections) {
    ibv_qp_init_attr_ex attr{.send_cq = near->cq.get(),
                             .recv_cq = near->cq.get(),
                             .cap = {.max_send_wr = 4, .max_send_sge = 1},
                             .qp_type = IBV_QPT_DRIVER,
                             .comp_mask = IBV_QP_INIT_ATTR_PD,
                             .pd = near->pd.get()};
    mlx5dv_qp_init_attr initiator{.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
                                  .dc_init_attr = {.dc_type = MLX5DV_DCTYPE_DCI}};
    EXPECT_EQ(refusal(mlx5dv_create_qp(context(), &attr, &initiator)), EOPNOTSUPP);
}

TEST_F(LeftOut, OnDemandPaging) {
    EXPECT_EQ(device().odp_caps.general_caps, 0U);
    EXPECT_EQ(refusal(ibv_reg_mr(near->pd.get(), near->buffer.data(), near->buffer.size(),
                                 unsigned{IBV_ACCESS_ON_DEMAND})),
              EOPNOTSUPP);
}

TEST_F(LeftOut, DeviceMemory) {
    EXPECT_EQ(device().max_dm_size, 0U);
    ibv_alloc_dm_attr attr{.length = 64};
    // libmlx5 compares the length with that limit, and never asks the device.
    EXPECT_EQ(refusal(ibv_alloc_dm(context(), &attr)), EINVAL);
}

TEST_F(LeftOut, CqModeration) {
    EXPECT_EQ(device().cq_mod_caps.max_cq_count, 0U);
    ibv_modify_cq_attr attr{IBV_CQ_ATTR_MODERATE, {.cq_count = 2, .cq_period = 2}};
    EXPECT_EQ(ibv_modify_cq(near->cq.get(), &attr), EOPNOTSUPP);
}

}  // namespace
}  // namespace verbshare::test::bare
