#include "agent/leases/stock.h"

#include <random>

#include "tests/model/fake_nic.h"
#include "tests/support/checks.h"

namespace verbshare::test {
namespace {

class StockTest : public testing::Test {
protected:
    void use(const DeviceLimits& limits) {
        nic_.emplace(limits);
        stock_.emplace(must(nic_->create_context()), limits);
        lease_ = must(nic_->create_context());
    }
    Result<wire::Page> move_page() {
        return stock_->move_page(*lease_, uverbs::PageType::kBlueFlame, losses_);
    }
    Result<wire::Page> move_var() { return stock_->move_var(*lease_, losses_); }

    std::optional<FakeNic> nic_;
    std::optional<Stock> stock_;
    ContextPtr lease_;
    uint32_t losses_ = 3;
};

TEST_F(StockTest, GetsAsNearToAnyAmountAsTheDeviceAllows) {
    std::mt19937 random(seed());
    for (const uint32_t page_bytes : {4096, 65536}) {
        use(fake_limits(20, 40, page_bytes));
        const uint32_t var_pages = page_bytes == 4096 ? 40 : 3;
        for (int round = 0; round < rounds(100, 10000); ++round) {
            const Amount wanted{static_cast<uint32_t>(random() % 30),
                                static_cast<uint32_t>(random() % (var_pages + 3))};
            must(stock_->adjust(wanted));
            const Amount right{std::min(wanted.pages, 20U), std::min(wanted.vars, var_pages)};
            ASSERT_EQ(stock_->held(), right);
            ASSERT_EQ(nic_->pages().count(FakePool::kContext), right.pages);
        }
        must(stock_->adjust({}));
        EXPECT_EQ(nic_->vars().count(FakePool::kContext), 0);
    }
}

TEST_F(StockTest, ServesALeaseOnADrainedDevice) {
    use(fake_limits(8, 2));
    must(stock_->adjust({1, 1}));
    nic_->neighbour_drains();
    EXPECT_TRUE(move_page() && move_var());
    EXPECT_EQ(stock_->held(), Amount{});
    EXPECT_EQ(move_page().code(), ENOMEM);
    EXPECT_EQ(move_var().code(), ENOSPC);
    EXPECT_EQ(losses_, 3);
}

TEST_F(StockTest, GetsPastANeighbourThatCatchesAPageNowAndThen) {
    use(fake_limits(8, 0));
    must(stock_->adjust({8, 0}));
    nic_->faults().neighbour_catches = [caught = 0]() mutable { return ++caught <= 2; };
    EXPECT_TRUE(move_page());
    EXPECT_EQ(stock_->held().pages, 5);
    EXPECT_EQ(losses_, 1);
}

TEST_F(StockTest, DoesNotFeedItselfToANeighbourThatCatchesEveryPage) {
    use(fake_limits(100, 100));
    must(stock_->adjust({100, 100}));
    nic_->faults().neighbour_catches = [] { return true; };
    EXPECT_EQ(move_page().code(), ENOMEM);
    EXPECT_EQ(move_var().code(), ENOSPC);
    EXPECT_EQ(stock_->held(), (Amount{96, 99}));
}

TEST_F(StockTest, GivesEachLeaseAVarInASystemPageOfItsOwn) {
    DeviceLimits limits = fake_limits(8, 30, 65536);
    limits.var_offset = 12288;
    use(limits);
    must(stock_->adjust({0, 3}));
    std::set<uint64_t> pages;
    for (int i = 0; i < 3; ++i) {
        const wire::Page var = must(move_var());
        EXPECT_TRUE(pages.insert(nic_->page_of_var(var.id)).second);
        EXPECT_EQ(var.doorbell_offset, (12288 + var.id * 4096) % 65536);
    }
    EXPECT_EQ(nic_->vars().count(FakePool::kFree), 0);
    EXPECT_EQ(move_var().code(), ENOSPC);
}

TEST_F(StockTest, LeasesNoVarInASystemPageThatANeighbourUses) {
    use(fake_limits(8, 32, 65536));
    const ContextPtr neighbour = must(nic_->create_context());
    const uverbs::Mappable freed_later = must(neighbour->alloc_var());
    must(neighbour->alloc_var());
    must(stock_->adjust({0, 2}));
    EXPECT_EQ(stock_->held().vars, 1);

    // The lowest free VAR is now one beside the neighbour's.
    must(neighbour->destroy(uverbs::Object::kVar, freed_later.handle));
    EXPECT_EQ(nic_->page_of_var(must(move_var()).id), 1);
}

TEST_F(StockTest, TellsAFailedCommandFromAReset) {
    use(fake_limits(8, 0));
    must(stock_->adjust({2, 0}));
    nic_->faults().refuse = [](std::string_view) { return EIO; };
    EXPECT_EQ(stock_->adjust({3, 0}).code(), EIO);
    EXPECT_EQ(stock_->held().pages, 2);
    EXPECT_FALSE(stock_->was_reset());
    nic_->crash();
    EXPECT_TRUE(stock_->was_reset());
}

}  // namespace
}  // namespace verbshare::test
