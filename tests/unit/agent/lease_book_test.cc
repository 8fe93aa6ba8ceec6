#include "agent/devices/culprits.h"
#include "agent/leases/lease_service.h"
#include "tests/model/bare_agent.h"
#include "tests/unit/agent/granting.h"

namespace verbshare::test {
namespace {

using uverbs::Object;

// The pool has 4 TD units and 1 VAR unit, and a neighbour has all the rest of the device.
class LeaseBookTest : public Granting {
protected:
    static constexpr Amount kFull{10, 1};

    struct Held {
        Grants grants;
        std::vector<Fd> records;
        OpenedLease lease;

        FakeContext& context() const { return static_cast<FakeContext&>(*lease.context); }
        wire::Table table() const { return must(wire::Table::read(lease.table->get())); }
    };

    LeaseBookTest() {
        restart({});
        nic_.neighbour_drains();
    }

    void restart(const Grants& grants) {
        book_.emplace(nic_, DeviceLabel{"a", "mlx5_0", "uverbs0", 1});
        book_->recover(grants);
        open_stock();
    }
    void open_stock() {
        book_->open_stock(must(nic_.create_context()), nic_.limits());
        book_->reserve({4, 1, 5});
    }
    Result<Done> prepare(const Grants& grants) {
        return without_waiting(prepare_lease(*book_, request_on("a", grants)));
    }
    Result<Held> open(const Grants& grants) {
        Held held{grants};
        std::vector<Credential> credentials;
        for (const GrantPtr& grant : grants) {
            credentials.push_back(
                {grant, held.records.emplace_back(must(open_record(grant->directory))).get()});
        }
        LeaseBudget budget;
        const auto done =
            without_waiting(open_lease(*book_, request_on("a", grants), credentials, budget));
        if (!done) return done.error();
        held.lease = done->lease.value_or(OpenedLease());
        return held;
    }
    Result<Done> hand_back(const Held& held, const Grants& grants, const ContextPtr& context) {
        return without_waiting(hand_back_lease(*book_, request_on("a", grants), {}, context,
                                               held.table(), held.lease.table->get()));
    }
    void settle() {
        book_->settle([] { return false; });
    }
    std::vector<std::string_view> states() const {
        std::vector<std::string_view> names;
        for (const Lease& lease : book_->report().leases) {
            names.push_back(name_of(lease.state));
        }
        return names;
    }
    Amount stocked() const { return book_->report().held; }
    void expect_at_rest() {
        settle();
        EXPECT_THAT(states(), IsEmpty());
        EXPECT_EQ(stocked(), kFull);
        EXPECT_EQ(nic_.contexts().size(), 1);
    }

    FakeNic nic_{fake_limits(16, 2)};
    std::optional<LeaseBook> book_;
    const GrantPtr tds_ = grant({"a-td-0", "a-td-1"});
    const GrantPtr var_ = grant({"a-var-0"});
};

TEST_F(LeaseBookTest, TakesALeaseFromReadyThroughOpenBackToTheStock) {
    must(prepare({tds_, var_}));
    EXPECT_THAT(states(), ElementsAre("ready"));
    EXPECT_EQ(stocked(), (Amount{6, 0}));
    nic_.faults().refuse = [](std::string_view call) { return call == "witness" ? 0 : EPERM; };
    std::optional held = must(open({tds_, var_}));
    nic_.faults() = {};
    EXPECT_THAT(states(), ElementsAre("open"));
    EXPECT_EQ(held->table().header().td_units, 2);
    EXPECT_EQ(held->table().pages().size(), 3);
    EXPECT_EQ(held->table().vars().size(), 1);
    EXPECT_STREQ(held->table().header().node.data(), "uverbs0");

    held->context().create_qp();
    held.reset();
    expect_at_rest();
}

TEST_F(LeaseBookTest, SharesAContextUntilTheLastHolderGoesAndThenMakesAFreshOne) {
    std::optional first = must(open({tds_}));
    std::optional second = must(open({tds_}));
    const uint64_t context = first->context().id();
    EXPECT_EQ(second->context().id(), context);
    first.reset();
    settle();
    EXPECT_THAT(states(), ElementsAre("open"));
    second.reset();
    EXPECT_NE(must(open({tds_})).context().id(), context);
}

TEST_F(LeaseBookTest, JoinsGrantsThatStartedApartByMovingTheSmaller) {
    must(prepare({var_}));
    must(prepare({tds_}));
    const uint64_t larger = nic_.contexts().back()->id();
    const Held held = must(open({var_, tds_}));
    settle();
    EXPECT_EQ(held.context().id(), larger);
    EXPECT_THAT(states(), ElementsAre("open"));
    EXPECT_EQ(stocked(), (Amount{6, 0}));
    EXPECT_EQ(open({tds_}).code(), EBUSY);
}

TEST_F(LeaseBookTest, KeepsALinkedLeaseThroughAStartThatIsNotLinked) {
    must(prepare({tds_, var_}));
    must(prepare({var_}));
    EXPECT_EQ(stocked(), (Amount{6, 0}));
    var_->idle = true;
    expect_at_rest();
}

TEST_F(LeaseBookTest, TakesUnitsFromALeaseWithNoHolderAndWaitsForOneWithAHolder) {
    const GrantPtr next = grant({"a-td-1", "a-td-2"});
    must(prepare({next}));
    std::optional held = must(open({tds_}));
    tds_->idle = true;
    EXPECT_EQ(prepare({next}).code(), EAGAIN);
    EXPECT_EQ(open({next}).code(), EAGAIN);
    EXPECT_EQ(open({grant({"a-td-0", "a-td-1"})}).code(), EAGAIN);
    const uint64_t context = held->context().id();
    held.reset();
    EXPECT_NE(must(open({next})).context().id(), context);
}

TEST_F(LeaseBookTest, LetsAGrantThatIsOverJoinButNotBeginALease) {
    std::optional held = must(open({tds_}));
    tds_->over = true;
    EXPECT_TRUE(open({tds_}));
    held.reset();
    EXPECT_EQ(open({tds_}).code(), ESTALE);
}

TEST_F(LeaseBookTest, ServesANeighbourBetweenAnyTwoStepsOfADrain) {
    std::optional held = must(open({tds_, var_}));
    for (int queue = 0; queue < 200; ++queue) {
        held->context().create_qp();
    }
    held.reset();
    const GrantPtr neighbour = grant({"a-td-2", "a-td-3"});
    const Held lasting = must(open({neighbour}));
    int steps = 0;
    for (; states().size() > 1; ++steps) {
        int calls = 0;
        nic_.faults().refuse = [&](std::string_view) { return ++calls, 0; };
        book_->settle([] { return true; });
        nic_.faults() = {};
        ASSERT_LE(calls, 2);
        ASSERT_TRUE(open({neighbour}));
        ASSERT_EQ(book_->report().wanted.beyond(stocked()), Amount{});
    }
    EXPECT_GT(steps, 200);
    EXPECT_EQ(stocked(), (Amount{7, 1}));
    EXPECT_EQ(nic_.pages().count(FakePool::kLost), 0);
}

TEST_F(LeaseBookTest, HasARequestWaitForALargeDrainOfItsOwnUnits) {
    std::optional held = must(open({tds_}));
    for (int queue = 0; queue < 200; ++queue) {
        held->context().create_qp();
    }
    held.reset();
    EXPECT_TRUE(std::get<MustWait>(prepare_lease(*book_, request_on("a", {tds_}))).for_agent);
    settle();
    EXPECT_TRUE(open({tds_}));
}

TEST_F(LeaseBookTest, TakesAHoldThatCannotBeReadAsHeld) {
    std::optional held = must(open({tds_}));
    held->context().create_qp();
    const RecordFiles::Files readable = tds_->records.all();
    const Path record = tds_->directory / kGrantRecordFile;
    tds_->records.set({std::make_shared<Fd>(must(open_file(record.c_str(), O_PATH)))});
    settle();
    EXPECT_EQ(held->context().count(Object::kQp), 1);

    restart({tds_});
    EXPECT_THAT(message_of(open({grant({"a-td-0"})})), HasSubstr("cannot read a file's locks"));
    tds_->records.set(readable);
    must(hand_back(*held, held->grants, held->lease.context));
    held.reset();
    expect_at_rest();
}

TEST_F(LeaseBookTest, IsDrainingUntilALeftoverMappingGoes) {
    auto mappings = must(open({var_})).context().map_all();
    settle();
    EXPECT_THAT(states(), ElementsAre("draining"));
    EXPECT_EQ(prepare({grant({"a-var-0"})}).code(), EAGAIN);
    mappings.reset();
    expect_at_rest();
}

TEST_F(LeaseBookTest, DoesNotLetAContainerThatKeepsItsMappingsEatOtherUnits) {
    const auto mappings = must(open({tds_})).context().map_all();
    EXPECT_EQ(open({tds_}).code(), EAGAIN);
    EXPECT_TRUE(open({grant({"a-td-2", "a-td-3"}), var_}));
}

TEST_F(LeaseBookTest, LimitsTheClosedLeasesThatAContainerKeepsAlive) {
    std::vector<ContextPtr> kept;
    while (kept.size() < LeaseBook::kMaxLingering) {
        kept.push_back(must(open({tds_})).lease.context);
    }
    EXPECT_EQ(open({tds_}).code(), EAGAIN);
    kept.pop_back();
    EXPECT_TRUE(open({tds_}));
}

TEST_F(LeaseBookTest, LosesNothingWhicheverCallFails) {
    for (const int code : {EIO, ENOMEM}) {
        for (int nth = 1;; ++nth) {
            SCOPED_TRACE(nth);
            int calls = 0;
            nic_.faults().refuse = [&](std::string_view) { return ++calls == nth ? code : 0; };
            std::ignore = open({tds_, var_});
            settle();
            nic_.faults() = {};
            ASSERT_TRUE(book_->report().stocked);
            expect_at_rest();
            if (calls < nth) break;
        }
    }
}

TEST_F(LeaseBookTest, BlamesTheNeighbourThatTookAReservedVar) {
    nic_.faults().neighbour_catches = [] { return true; };
    const auto prepared = prepare({var_});
    ASSERT_EQ(prepared.code(), ENOSPC);
    EXPECT_THAT(message_of(prepared), HasSubstr("no VAR left"));
    EXPECT_THAT(with_culprits(prepared.error(), book_->report()).message.c_str(),
                HasSubstr("the process that opened the NIC itself"));
    nic_.faults() = {};
    nic_.neighbour_leaves();
    expect_at_rest();
}

TEST_F(LeaseBookTest, DoesNotReserveAHeldLeasesPagesAgainAfterARestart) {
    std::optional held = must(open({tds_, var_}));
    nic_.neighbour_leaves();
    restart({tds_, var_});
    EXPECT_EQ(stocked(), (Amount{6, 0}));
    EXPECT_THAT(message_of(open({tds_, var_})), HasSubstr("handed the lease back"));

    must(hand_back(*held, held->grants, held->lease.context));
    EXPECT_EQ(must(open({tds_, var_})).lease.context, held->lease.context);
    held.reset();
    expect_at_rest();
}

TEST_F(LeaseBookTest, TakesBackOnlyTheRightContextFromTheRightGrants) {
    const Held one = must(open({tds_}));
    const Held other = must(open({var_}));
    restart({tds_, var_});
    EXPECT_EQ(hand_back(one, other.grants, one.lease.context).code(), ESTALE);
    EXPECT_EQ(hand_back(one, one.grants, other.lease.context).code(), EINVAL);
    EXPECT_EQ(open({tds_}).code(), EAGAIN);
    EXPECT_EQ(open({var_}).code(), EAGAIN);
}

TEST_F(LeaseBookTest, WaitsForTheKernelToFreeALeaseThatWasNeverHandedBack) {
    std::optional held = must(open({var_}));
    restart({var_});
    // A dying process lets go of its record before the kernel has torn its context down.
    held->records.clear();
    settle();
    EXPECT_EQ(prepare({grant({"a-var-0"})}).code(), EAGAIN);
    held.reset();
    settle();
    expect_at_rest();
}

TEST_F(LeaseBookTest, HandsOutNoDeadContextAndMakesAFreshOneAfterAReset) {
    const Held held = must(open({tds_}));
    must(prepare({var_}));
    nic_.crash();
    EXPECT_FALSE(open({var_}));
    EXPECT_FALSE(open({tds_}));
    EXPECT_FALSE(book_->report().stocked);
    nic_.come_back();
    book_->forget_all();
    open_stock();
    EXPECT_TRUE(must(open({tds_})).context().alive());
}

TEST_F(LeaseBookTest, LetsGoOfAllButOpenLeasesWhenPaused) {
    const Held held = must(open({tds_}));
    must(prepare({var_}));
    book_->close_stock();
    EXPECT_EQ(nic_.contexts().size(), 1);
    EXPECT_TRUE(open({tds_}));
    EXPECT_EQ(open({var_}).code(), EAGAIN);
}

TEST_F(LeaseBookTest, HonoursAGrantBeyondAPoolThatShrank) {
    const GrantPtr surplus = grant({"a-td-3"});
    book_->reserve({2, 0, 2, {3}});
    nic_.neighbour_drains();
    EXPECT_EQ(stocked(), (Amount{6, 0}));
    const Held held = must(open({surplus}));
    settle();
    EXPECT_EQ(stocked(), (Amount{4, 0}));
}

TEST_F(LeaseBookTest, WithThePreloadALeaseWaitsOnlyForItsOwnContainersNextProcess) {
    tds_->preload = true;
    const auto open_and_end = [this] { return must(open({tds_})).lease.id; };
    const uint64_t first = open_and_end();
    EXPECT_EQ(open_and_end(), first);

    must(prepare({tds_}));  // the container restarts
    const uint64_t second = open_and_end();
    EXPECT_NE(second, first);

    std::optional held = must(open({tds_}));
    must(held->context().destroy(Object::kPd, held->table().header().pd_handle));
    const uint64_t broken = held->lease.id;
    held.reset();
    EXPECT_NE(open_and_end(), broken);

    tds_->idle = true;
    expect_at_rest();
}

TEST_F(LeaseBookTest, AuditsWhatAHolderAddsAndDestroys) {
    nic_.neighbour_leaves();
    std::optional held = must(open({tds_, var_}));
    const auto audited = [this] {
        book_->audit_leases(Clock::time_point::max(), [] { return false; });
        return book_->report().leases.at(0).audit;
    };
    EXPECT_THAT(audited().findings, IsEmpty());
    must(held->context().alloc_page(uverbs::PageType::kBlueFlame));
    EXPECT_THAT(audited().findings, ElementsAre(kOverUse));
    EXPECT_EQ(audited().used.pages, 4);

    must(held->context().destroy(Object::kUar, held->table().pages()[0].handle));
    must(held->context().destroy(Object::kVar, held->table().vars()[0].handle));
    must(held->context().destroy(Object::kPd, held->table().header().pd_handle));
    EXPECT_THAT(audited().findings, ElementsAre(kPdDestroyed, kPageDestroyed, kVarDestroyed));
    EXPECT_EQ(open({tds_, var_}).code(), EBUSY);
    held.reset();
    expect_at_rest();
}

}  // namespace
}  // namespace verbshare::test
