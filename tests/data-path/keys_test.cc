// Keys that change after they were made: regions that are registered again, and windows.

#include "tests/data-path/ends.h"

namespace verbshare::test::bare {
namespace {

class Keys : public TwoEnds<IBV_QPT_RC> {
protected:
    ibv_wc_status write_under(uint32_t key, uint32_t offset = 0) const {
        return write_status(near->range(), under_key(far->range(offset), key));
    }
    std::shared_ptr<ibv_mw> make_window(ibv_mw_type type) const {
        return own(ibv_alloc_mw(far->pd.get(), type), ibv_dealloc_mw);
    }
    ibv_mw_bind_info second_half(unsigned rights) const {
        return {far->mr.get(), far->range(32).addr, 32, rights};
    }
};

TEST_F(Keys, ARegionCanBeGivenOtherRightsAnotherPdAndAnotherRange) {
    const auto other_pd = own(ibv_alloc_pd(far->context.get()), ibv_dealloc_pd);
    const auto region = far->register_buffer(far->pd.get(), IBV_ACCESS_LOCAL_WRITE);
    const auto change = [&](int what, ibv_pd* pd, int rights = 0) {
        const bool moves = what == IBV_REREG_MR_CHANGE_TRANSLATION;
        return ibv_rereg_mr(region.get(), what, pd, moves ? &far->buffer[32] : nullptr,
                            moves ? 32 : 0, rights);
    };
    const int writable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    EXPECT_EQ(write_under(region->rkey), IBV_WC_REM_ACCESS_ERR);
    ASSERT_EQ(change(IBV_REREG_MR_CHANGE_ACCESS, nullptr, writable), 0);
    EXPECT_EQ(write_under(region->rkey), IBV_WC_SUCCESS);

    ASSERT_EQ(change(IBV_REREG_MR_CHANGE_PD, other_pd.get()), 0);
    EXPECT_EQ(write_under(region->rkey), IBV_WC_REM_ACCESS_ERR);
    ASSERT_EQ(change(IBV_REREG_MR_CHANGE_PD, far->pd.get()), 0);

    ASSERT_EQ(change(IBV_REREG_MR_CHANGE_TRANSLATION, nullptr), 0);
    EXPECT_EQ(write_under(region->rkey), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(write_under(region->rkey, 32), IBV_WC_SUCCESS);
    EXPECT_STREQ(&far->buffer[32], kText);
}

TEST_F(Keys, ARegionThatMovesLetsGoOfItsFirstPd) {
    ibv_pd* first = ibv_alloc_pd(far->context.get());
    const auto region = far->register_buffer(first, kAllRights);
    EXPECT_EQ(ibv_dealloc_pd(first), EBUSY);
    ASSERT_EQ(ibv_rereg_mr(region.get(), IBV_REREG_MR_CHANGE_PD, far->pd.get(), nullptr, 0, 0), 0);
    EXPECT_EQ(ibv_dealloc_pd(first), 0);
    EXPECT_EQ(write_under(region->rkey), IBV_WC_SUCCESS);
}

TEST_F(Keys, AWindowOpensOnlyTheRangeAndRightsOfItsLastBinding) {
    const auto window = make_window(IBV_MW_TYPE_1);
    const auto bind = [&](unsigned rights) {
        ibv_mw_bind request{.bind_info = second_half(rights)};
        EXPECT_EQ(ibv_bind_mw(far->qp.get(), window.get(), &request), 0);
        EXPECT_EQ(far->completion().status, IBV_WC_SUCCESS);
        return window->rkey;
    };
    EXPECT_EQ(write_under(window->rkey, 32), IBV_WC_REM_ACCESS_ERR);
    const uint32_t first = bind(IBV_ACCESS_REMOTE_WRITE);
    EXPECT_EQ(write_under(first, 31), IBV_WC_REM_ACCESS_ERR);
    EXPECT_TRUE(far->is_untouched());
    EXPECT_EQ(write_under(first, 40), IBV_WC_SUCCESS);
    EXPECT_STREQ(&far->buffer[40], kText);

    const uint32_t second = bind(IBV_ACCESS_REMOTE_READ);
    EXPECT_EQ(write_under(first, 40), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(write_under(second, 40), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Keys, APeerCanCloseAWindowOfTheSecondType) {
    const auto window = make_window(IBV_MW_TYPE_2);
    const uint32_t key = ibv_inc_rkey(window->rkey);
    ibv_send_wr bind{.opcode = IBV_WR_BIND_MW};
    bind.bind_mw = {window.get(), key, second_half(IBV_ACCESS_REMOTE_WRITE)};
    ASSERT_EQ(far->post(bind), IBV_WC_SUCCESS);
    EXPECT_EQ(write_under(key, 32), IBV_WC_SUCCESS);

    far->expect_message(far->range());
    ibv_send_wr close{.opcode = IBV_WR_SEND_WITH_INV};
    close.invalidate_rkey = key;
    EXPECT_EQ(near->post(close), IBV_WC_SUCCESS);
    const ibv_wc received = far->completion();
    EXPECT_NE(received.wc_flags & IBV_WC_WITH_INV, 0U);
    EXPECT_EQ(received.invalidated_rkey, key);
    EXPECT_EQ(write_under(key, 32), IBV_WC_REM_ACCESS_ERR);
}

}  // namespace
}  // namespace verbshare::test::bare
