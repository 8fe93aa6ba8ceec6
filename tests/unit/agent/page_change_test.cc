#include "agent/leases/page_change.h"

#include <random>
#include <set>

#include "tests/model/fake_nic.h"
#include "tests/support/checks.h"
#include "wire/owners.h"

namespace verbshare::test {
namespace {

using wire::PageChange;

// A lease of 4 pages and a stock of 10, on a device whose other pages a neighbour has.
class PageChangeTest : public testing::Test {
protected:
    static constexpr uint32_t kPages = 4;
    static constexpr uint32_t kStocked = 10;

    PageChangeTest() {
        must(stock_.adjust({kStocked + kPages + 1, 0}));
        nic_.neighbour_drains();
        must(fill(lease_, nic_, stock_, {kPages, 0}));
        table_ = lease_.pages;
        owners_->changes_of_pages = wire::PageChanges::kMade;
    }

    Result<> serve(uint32_t index, uint32_t spare = 0) {
        return change_page(lease_, file_.get(), index, &stock_, spare);
    }
    Result<> ask(uint32_t index, bool non_cached, uint32_t spare = 0) {
        flags(index) = (flags(index) & ~PageChange::kWantsNonCached) |
                       (non_cached ? PageChange::kWantsNonCached : 0U);
        return serve(index, spare);
    }
    void restart_agent() {
        lease_.pages = table_;
        must(read_page_changes(file_.get(), lease_.pages));
    }
    std::atomic<uint32_t>& flags(uint32_t index) { return owners_->page_changes[index].flags; }
    FakeContext& context() const { return static_cast<FakeContext&>(*lease_.context); }
    // Whether holders see a page of their own for each unit, and the context has no other.
    bool is_whole() const {
        std::set<uint32_t> handles{lease_.shared_page.value_or(wire::Page()).handle};
        for (uint32_t index = 0; index < kPages; ++index) {
            const wire::Page page = owners_->page_changes[index].current(table_[index]);
            if (context().has(uverbs::Object::kUar, page.handle, page.id))
                handles.insert(page.handle);
        }
        return handles.size() == kPages + 1 && context().count(uverbs::Object::kUar) == kPages + 1;
    }

    FakeNic nic_{fake_limits(32, 0)};
    Stock stock_{must(nic_.create_context()), nic_.limits()};
    Contents lease_;
    std::vector<wire::Page> table_;
    Fd file_ = must(wire::create_owners());
    wire::OwnersMap owners_ = must(wire::map_owners(file_.get()));
};

TEST_F(PageChangeTest, ARequestThatOutlivesItsSenderLeavesThePageToItsNextUser) {
    flags(1) = PageChange::kWantsNonCached;  // its sender dies, and the next user wants BlueFlame
    flags(1) = 0;
    nic_.faults().refuse = [](std::string_view call) {
        ADD_FAILURE() << call;
        return 0;
    };
    EXPECT_TRUE(serve(1));
    EXPECT_TRUE(PageChange::is_settled_as(flags(1), false));
}

TEST_F(PageChangeTest, TheStockStandsInForACaughtPageOnlyAsFarAsItMay) {
    nic_.faults().neighbour_catches = [] { return true; };
    EXPECT_EQ(ask(0, true, 3).code(), ENOSPC);
    EXPECT_EQ(ask(0, true, 0).code(), ENOSPC);
    EXPECT_EQ(stock_.held().pages, kStocked - 3);
    EXPECT_FALSE(PageChange::is_settled_as(flags(0), true));

    nic_.faults().neighbour_catches = nullptr;
    EXPECT_TRUE(ask(0, true, 3));
    EXPECT_EQ(stock_.held().pages, kStocked - 4);
    EXPECT_TRUE(is_whole());
}

TEST_F(PageChangeTest, TheStockNeverPaysForAPagePastTheQuota) {
    nic_.neighbour_leaves();
    must(context().alloc_page(uverbs::PageType::kBlueFlame));
    nic_.neighbour_drains();
    nic_.faults().neighbour_catches = [] { return true; };
    EXPECT_EQ(ask(0, true, 3).code(), ENOSPC);
    EXPECT_EQ(stock_.held().pages, kStocked);
}

TEST_F(PageChangeTest, NoPageIsLostOrAddedWhereverTheAgentDiesOrTheDriverFails) {
    std::mt19937 random(seed());
    for (int round = 0; round < rounds(1000, 100000); ++round) {
        nic_.faults().refuse = [&](std::string_view) { return random() % 3 == 0 ? EREMOTEIO : 0; };
        for (int request = 0; request < 5; ++request) {
            const uint32_t index = random() % kPages;
            const bool changed = static_cast<bool>(ask(index, random() % 2 == 0));
            const bool died_before_writing = changed && random() % 3 == 0;
            if (died_before_writing) flags(index) |= PageChange::kMissing;
            if (died_before_writing || random() % 3 == 0) restart_agent();
        }
        nic_.faults().refuse = nullptr;
        for (uint32_t index = 0; index < kPages; ++index) {
            const bool non_cached = random() % 2 == 0;
            ASSERT_TRUE(ask(index, non_cached));
            ASSERT_TRUE(PageChange::is_settled_as(flags(index), non_cached));
        }
        ASSERT_TRUE(is_whole());
        ASSERT_EQ(stock_.held().pages, kStocked);
    }
}

TEST_F(PageChangeTest, GarbageInTheFileGetsTheLeaseNoPageOfTheStocks) {
    std::mt19937 random(seed());
    for (int round = 0; round < rounds(3000, 300000); ++round) {
        PageChange& change = owners_->page_changes[random() % kPages];
        change.flags = random();
        change.replacement.handle = random() % 8;
        if (random() % 4 == 0) restart_agent();
        const uint32_t index = random() % (kPages + 1);
        ASSERT_EQ(serve(index, 4).code() == EINVAL, index == kPages);
        ASSERT_EQ(stock_.held().pages, kStocked);
        ASSERT_LE(context().count(uverbs::Object::kUar), kPages + 1);
    }
}

}  // namespace
}  // namespace verbshare::test
