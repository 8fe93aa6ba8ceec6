#include "tests/unit/agent/granting.h"

namespace verbshare::test {
namespace {

class GrantBookTest : public Granting {
protected:
    using Ids = std::vector<std::string>;

    GrantPtr allocate(const Ids& units) {
        GrantPtr made = grant(units);
        book_.add(made, now_);
        return made;
    }
    // As if `like` had been allocated again just now, with these changes.
    GrantPtr allocate_again(const GrantPtr& like, const std::string& resource,
                            const std::string& run = "") {
        auto made = std::make_shared<const Grant>(Grant{.run = run,
                                                        .resource = resource,
                                                        .allocated_nanos = (now_ += 1ms).count(),
                                                        .shares = like->shares});
        book_.add(made, now_);
        return made;
    }
    Result<std::vector<GrantPtr>> start(const Ids& units, const Ids& linked = {}) {
        return book_.start(shares_of(units), shares_of(linked), now_);
    }
    // Returns the grants that the list shows to have finished.
    std::vector<GrantPtr> list(const std::map<std::string, Ids>& containers, WallTime age = {}) {
        pb::OwnersRequest request;
        request.set_listed_unix_nanos((now_ - age).count());
        for (const auto& [name, units] : containers) {
            auto& owner = *request.add_owners();
            owner.mutable_container()->set_name(name);
            owner.mutable_units()->Assign(units.begin(), units.end());
        }
        return must(book_.set_owners(request));
    }

    GrantBook book_;
};

TEST_F(GrantBookTest, StartsTheGrantThatHasExactlyTheseUnits) {
    const GrantPtr both = allocate({"a-td-1", "b-td-0"});
    EXPECT_THAT(must(start({"b-td-0", "a-td-1"})), ElementsAre(both));
    EXPECT_EQ(start({"a-td-1"}).code(), ENOENT);
    EXPECT_EQ(start({"a-td-1", "b-td-0", "b-td-1"}).code(), ENOENT);
    EXPECT_EQ(start({"c-td-1"}).code(), ENOENT);
    EXPECT_EQ(start({}).code(), EINVAL);
}

TEST_F(GrantBookTest, LinksTheYoungestGrantOfTheOtherResource) {
    allocate({"a-var-0"});
    const GrantPtr tds = allocate({"a-td-0"});
    const GrantPtr var = allocate({"a-var-0"});
    allocate({"a-var-1"});
    EXPECT_THAT(must(start({"a-td-0"}, {"a-td-0", "a-var-0"})), ElementsAre(tds, var));
    EXPECT_THAT(must(start({"a-td-0"}, {"a-var-7"})), ElementsAre(tds));
}

TEST_F(GrantBookTest, LetsAnInitContainerAndItsSuccessorsStartInTurnAndAgain) {
    const GrantPtr init = allocate({"a-td-0", "a-td-1"});
    const GrantPtr first = allocate({"a-td-0"});
    const GrantPtr second = allocate({"a-td-1"});
    for (int sandbox = 0; sandbox < 2; ++sandbox) {
        EXPECT_THAT(must(start({"a-td-0", "a-td-1"})), ElementsAre(init));
        EXPECT_THAT(must(start({"a-td-0"})), ElementsAre(first));
        EXPECT_THAT(must(start({"a-td-1"})), ElementsAre(second));
        now_ += 1h;
    }
    EXPECT_THAT(book_.superseded(), IsEmpty());
}

TEST_F(GrantBookTest, SupersedesAStartedOrOpenedGrantWhenALaterPodGetsOneOfItsUnits) {
    const GrantPtr started = allocate({"a-td-0", "a-td-1"});
    const GrantPtr opened = allocate({"a-td-2"});
    allocate({"a-td-3"});
    must(start({"a-td-0", "a-td-1"}));
    must(start({"a-td-3"}));
    book_.note_open(opened);

    allocate({"a-td-1", "a-td-2"});
    EXPECT_THAT(book_.superseded(), UnorderedElementsAre(started, opened));
    EXPECT_THAT(message_of(start({"a-td-0", "a-td-1"})), HasSubstr("recreate the pod"));
}

TEST_F(GrantBookTest, SupersedesAGrantThatNeverStartedOnlyForOneTenMinutesYounger) {
    const GrantPtr old = allocate({"a-td-0"});
    now_ += GrantBook::kExpiry - 1s;
    allocate({"a-td-0"});
    EXPECT_THAT(book_.superseded(), IsEmpty());
    now_ += 1s;
    allocate({"a-td-0"});
    EXPECT_THAT(book_.superseded(), ElementsAre(old));
}

TEST_F(GrantBookTest, BoundsTheGrantsOfOneUnitEvenWhileTheOldestStays) {
    const GrantPtr oldest = allocate({"a-td-0"});
    GrantPtr youngest;
    for (size_t i = 0; i < 3 * GrantBook::kMaxGrantsPerUnit; ++i) {
        youngest = allocate_again(oldest, oldest->resource);
    }
    EXPECT_EQ(book_.all().size() - book_.superseded().size(), GrantBook::kMaxGrantsPerUnit);
    EXPECT_THAT(must(start({"a-td-0"})), ElementsAre(youngest));
}

TEST_F(GrantBookTest, IsNotMisledByAnotherResourceARunOrAGrantThatLoadsLate) {
    const GrantPtr late = grant({"a-td-0"});
    const GrantPtr running = allocate({"a-td-0"});
    must(start({"a-td-0"}));
    book_.add(late, now_);
    allocate_again(running, "rdma/renamed-td");
    allocate_again(running, running->resource, "run");
    EXPECT_FALSE(book_.is_superseded(running));
}

TEST_F(GrantBookTest, ForgetsARemovedGrant) {
    const GrantPtr gone = allocate({"a-td-0"});
    book_.remove(gone);
    book_.note_open(gone);
    EXPECT_TRUE(book_.is_superseded(gone));
    EXPECT_THAT(book_.all(), IsEmpty());
    EXPECT_EQ(start({"a-td-0"}).code(), ENOENT);
}

TEST_F(GrantBookTest, PresumesANewGrantInUseUntilAListOrTimeSaysOtherwise) {
    const GrantPtr listed = allocate({"a-td-0"});
    const GrantPtr unlisted = allocate({"a-td-1"});
    list({{"app", {"a-td-0"}}});
    EXPECT_THAT(book_.in_use(now_), UnorderedElementsAre(listed, unlisted));
    ASSERT_EQ(book_.next_lapse(now_), now_ + GrantBook::kPresumption);
    now_ += GrantBook::kPresumption;
    EXPECT_THAT(book_.in_use(now_), ElementsAre(listed));
    EXPECT_EQ(book_.next_lapse(now_), std::nullopt);
}

TEST_F(GrantBookTest, NamesAGrantAndSaysOnceThatItsContainerHasFinished) {
    const GrantPtr init = allocate({"a-td-0"});
    const GrantPtr tds = allocate({"a-td-0"});
    const GrantPtr var = allocate({"a-var-0"});
    EXPECT_THAT(list({{"app", {"a-td-0", "a-var-0"}}}), IsEmpty());
    EXPECT_EQ(book_.owner({init}), nullptr);
    EXPECT_EQ(book_.owner({init, var})->name(), "app");

    EXPECT_THAT(list({}), UnorderedElementsAre(tds, var));
    EXPECT_THAT(list({}), IsEmpty());
    EXPECT_THAT(book_.long_finished(now_), IsEmpty());
    EXPECT_THAT(book_.long_finished(now_ + GrantBook::kExpiry), UnorderedElementsAre(tds, var));
    EXPECT_THAT(book_.superseded(), IsEmpty());
}

TEST_F(GrantBookTest, OneListThatOmitsAnOldContainerDoesNotEndItsGrant) {
    allocate({"a-td-0"});
    list({{"app", {"a-td-0"}}});
    now_ += 2 * GrantBook::kExpiry;
    list({});
    EXPECT_THAT(book_.long_finished(now_), IsEmpty());
}

TEST_F(GrantBookTest, GivesAnUnlistedInitContainerTimeFromItsStart) {
    const GrantPtr init = allocate({"a-td-0"});
    now_ += 5min;
    must(start({"a-td-0"}));
    now_ += 20s;
    EXPECT_THAT(list({}), IsEmpty());
    now_ += 20s;
    EXPECT_THAT(list({}), ElementsAre(init));
    EXPECT_THAT(must(start({"a-td-0"})), ElementsAre(init));
}

TEST_F(GrantBookTest, LearnsNothingOfAGrantFromAnOlderList) {
    const GrantPtr earlier = allocate({"a-td-0"});
    now_ += 5s;
    const GrantPtr later = allocate({"a-td-0"});
    EXPECT_THAT(list({{"earlier", {"a-td-0"}}}, 1s), IsEmpty());
    EXPECT_EQ(book_.owner({earlier})->name(), "earlier");
    EXPECT_EQ(book_.owner({later}), nullptr);
}

TEST_F(GrantBookTest, IsUnchangedByAListWithABadId) {
    const GrantPtr app = allocate({"a-td-0"});
    list({{"app", {"a-td-0"}}});
    EXPECT_THROW(list({{"other", {"a-td-0"}}, {"z", {"../x"}}}), std::runtime_error);
    EXPECT_EQ(book_.owner({app})->name(), "app");
}

}  // namespace
}  // namespace verbshare::test
