#include "plugin/allocation/grant_tracker.h"

#include <gmock/gmock.h>

#include <random>

#include "plugin/allocation/inventory.h"
#include "tests/support/checks.h"
#include "tests/support/temp_dir.h"

namespace verbshare::plugin {
namespace {

using namespace std::chrono_literals;
using test::must;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

class GrantTrackerTest : public testing::Test {
protected:
    using Names = std::vector<std::string>;

    GrantTrackerTest() {
        must(state_.create());
        restart();
    }

    static std::vector<Unit> units_of(const Names& ids) {
        return must(parse_units(Ids(ids.begin(), ids.end())));
    }
    static std::string resource_of(const Names& ids) {
        return "rdma/p-" + std::string(kind_name(units_of(ids).front().kind));
    }

    void restart() {
        tracker_.emplace(state_);
        must(tracker_->load(now_));
    }
    // As a plugin does that is killed right after Allocate's reply.
    std::string write(const Names& ids, const std::string& resource = "") {
        std::string name = random_name();
        record_.set_resource(resource.empty() ? resource_of(ids) : resource);
        record_.mutable_units()->Assign(ids.begin(), ids.end());
        record_.set_allocated_unix_nanos(record_.allocated_unix_nanos() + 1);
        directory_.write(state_.grants() / name / kGrantRecordFile, encode_state(record_));
        return name;
    }
    std::string allocate(const Names& ids, const std::string& resource = "") {
        std::string name = write(ids, resource);
        tracker_->add(name, record_, now_);
        return name;
    }
    void open(const std::string& name) {
        directory_.write(state_.grants() / name / kGrantOpenedFile, "");
    }
    Result<Names> start(const Names& ids, const Owners* owners = nullptr) {
        return tracker_->start(resource_of(ids), units_of(ids), owners, now_);
    }
    Owners list(const std::map<std::string, Names>& containers, Clock::duration age = {}) {
        Owners owners{.asked = now_ - age};
        for (const auto& [name, ids] : containers) {
            Owner& owner = owners.containers.emplace_back();
            owner.container.set_name(name);
            for (const Unit& unit : units_of(ids)) {
                owner.units[resource_of({unit_id(unit)})].push_back(unit);
            }
        }
        tracker_->note_owners(owners);
        return owners;
    }
    Names over() const { return list_directory(state_.over()); }
    // What the agent is told of a grant.
    std::string use_of(const std::string& name) const {
        const pb::UseRequest request = tracker_->uses();
        const auto use = std::ranges::find(request.grants(), name, &pb::UseRequest::Grant::name);
        if (use == request.grants().end()) return "unknown";
        return (use->in_use() ? "in use" : "finished") +
               (use->has_owner() ? ", " + use->owner().name() : "");
    }

    test::TempDir directory_;
    StateDir state_{directory_ / "state"};
    Clock::time_point now_ = Clock::time_point() + 1h;
    pb::GrantRecord record_;
    std::optional<GrantTracker> tracker_;
};

TEST_F(GrantTrackerTest, StartsTheGrantThatHasExactlyTheseUnits) {
    const std::string both = allocate({"a-td-1", "b-td-0"});
    EXPECT_THAT(must(start({"b-td-0", "a-td-1"})), ElementsAre(both));
    EXPECT_EQ(start({"a-td-1"}).code(), ENOENT);
    EXPECT_EQ(start({"a-td-1", "b-td-0", "b-td-1"}).code(), ENOENT);
    EXPECT_EQ(start({"c-td-1"}).code(), ENOENT);
    EXPECT_EQ(tracker_->start("rdma/p-td", {}, nullptr, now_).code(), EINVAL);
}

TEST_F(GrantTrackerTest, LinksTheYoungestGrantOfTheOtherResource) {
    allocate({"a-var-0"});
    const std::string tds = allocate({"a-td-0"});
    const std::string var = allocate({"a-var-0"});
    allocate({"a-var-1"});
    Owners owners = list({{"app", {"a-td-0", "a-var-0"}}});
    EXPECT_THAT(must(start({"a-td-0"}, &owners)), ElementsAre(tds, var));
    owners = list({{"app", {"a-td-0", "a-var-7"}}});
    EXPECT_THAT(must(start({"a-td-0"}, &owners)), ElementsAre(tds));
}

TEST_F(GrantTrackerTest, LetsAnInitContainerAndItsSuccessorsStartInTurnAndAgain) {
    const std::string init = allocate({"a-td-0", "a-td-1"});
    const std::string first = allocate({"a-td-0"});
    const std::string second = allocate({"a-td-1"});
    for (int sandbox = 0; sandbox < 2; ++sandbox) {
        EXPECT_THAT(must(start({"a-td-0", "a-td-1"})), ElementsAre(init));
        open(init);
        EXPECT_THAT(must(start({"a-td-0"})), ElementsAre(first));
        EXPECT_THAT(must(start({"a-td-1"})), ElementsAre(second));
        now_ += 1h;
        restart();
    }
    EXPECT_THAT(over(), IsEmpty());
}

TEST_F(GrantTrackerTest, EndsAStartedOrOpenedGrantWhenALaterPodGetsOneOfItsUnits) {
    const std::string started = allocate({"a-td-0", "a-td-1"});
    const std::string opened = allocate({"a-td-2"});
    allocate({"a-td-3"});
    must(start({"a-td-0", "a-td-1"}));
    must(start({"a-td-3"}));
    open(opened);

    allocate({"a-td-1", "a-td-2"});
    EXPECT_THAT(over(), UnorderedElementsAre(started, opened));
    EXPECT_EQ(start({"a-td-0", "a-td-1"}).error().fix(), "recreate the pod");
}

TEST_F(GrantTrackerTest, EndsAGrantThatNeverStartedOnlyForOneTenMinutesLater) {
    const std::string old = allocate({"a-td-0"});
    now_ += GrantTracker::kExpiry - 1s;
    allocate({"a-td-0"});
    EXPECT_THAT(over(), IsEmpty());
    now_ += 1s;
    allocate({"a-td-0"});
    EXPECT_THAT(over(), ElementsAre(old));
}

TEST_F(GrantTrackerTest, AStepOfTheWallClockEndsNoInitContainersGrant) {
    const std::string init = allocate({"a-td-0", "a-td-1"});
    record_.set_allocated_unix_nanos(24h / 1ns);
    allocate({"a-td-0"});
    restart();
    EXPECT_THAT(over(), IsEmpty());
    EXPECT_THAT(must(start({"a-td-0", "a-td-1"})), ElementsAre(init));
    EXPECT_EQ(tracker_->youngest_unix_nanos(), record_.allocated_unix_nanos());
}

TEST_F(GrantTrackerTest, BoundsTheGrantsOfOneUnit) {
    std::string youngest;
    for (size_t i = 0; i < 2 * GrantTracker::kMaxGrantsPerUnit; ++i) {
        youngest = allocate({"a-td-0"});
    }
    EXPECT_EQ(over().size(), GrantTracker::kMaxGrantsPerUnit);
    EXPECT_THAT(must(start({"a-td-0"})), ElementsAre(youngest));
}

TEST_F(GrantTrackerTest, IsNotMisledByAnotherResourceOrAGrantThatLoadsLate) {
    write({"a-td-0"});
    const std::string running = allocate({"a-td-0"});
    must(start({"a-td-0"}));
    must(tracker_->load(now_));
    allocate({"a-td-0"}, "rdma/renamed-td");
    EXPECT_THAT(over(), IsEmpty());
    EXPECT_THAT(must(start({"a-td-0"})), ElementsAre(running));
}

TEST_F(GrantTrackerTest, ARestartEndsWhatAKilledPluginDidNotAndSkipsBadRecords) {
    const std::string old = allocate({"a-td-0"});
    must(start({"a-td-0"}));
    const std::string next = write({"a-td-0"});
    write({"a-td-1"}, "../escape");
    write({"nonsense"}, "rdma/other-td");
    directory_.write(state_.grants() / "torn" / kGrantRecordFile, "VSST");
    restart();
    EXPECT_THAT(over(), ElementsAre(old));
    EXPECT_THAT(must(start({"a-td-0"})), ElementsAre(next));
    EXPECT_THAT(tracker_->resources(), ElementsAre("rdma/p-td"));
}

TEST_F(GrantTrackerTest, AnOpenThatNoPluginSawCountsAsAStartFromTheRestartOn) {
    const std::string init = allocate({"a-td-0", "a-td-1"});
    allocate({"a-td-0"});
    open(init);
    restart();
    EXPECT_THAT(over(), IsEmpty());
    remove_tree(state_.grants() / init / kGrantOpenedFile);
    write({"a-td-1"});
    restart();
    EXPECT_THAT(over(), ElementsAre(init));
}

TEST_F(GrantTrackerTest, FindsAGrantThatWasPutBackAfterItLoaded) {
    const std::string late = write({"a-td-0"});
    EXPECT_THAT(must(start({"a-td-0"})), ElementsAre(late));
}

TEST_F(GrantTrackerTest, AnEndThatCannotBeWrittenHoldsAndIsWrittenLater) {
    const std::string old = allocate({"a-td-0", "a-td-1"});
    must(start({"a-td-0", "a-td-1"}));
    remove_tree(state_.over());
    directory_.write(state_.over(), "a file is in the way");
    allocate({"a-td-0"});
    EXPECT_EQ(tracker_->save().code(), ENOTDIR);
    EXPECT_EQ(start({"a-td-0", "a-td-1"}).code(), ENOENT);
    EXPECT_EQ(use_of(old), "finished");

    remove_tree(state_.over());
    must(tracker_->save());
    EXPECT_THAT(over(), ElementsAre(old));
}

TEST_F(GrantTrackerTest, NamesAGrantAndSaysWhenItsContainerHasFinished) {
    const std::string init = allocate({"a-td-0"});
    const std::string tds = allocate({"a-td-0"});
    const std::string var = allocate({"a-var-0"});
    list({{"app", {"a-td-0", "a-var-0"}}});
    EXPECT_EQ(use_of(init), "in use, ");
    EXPECT_EQ(use_of(tds), "in use, app");
    EXPECT_EQ(use_of(var), "in use, app");
    list({});
    EXPECT_EQ(use_of(init), "finished, ");
    EXPECT_EQ(use_of(tds), "finished, app");
    EXPECT_THAT(over(), IsEmpty());
}

TEST_F(GrantTrackerTest, WithoutPodResourcesItSaysNothingOfUse) {
    const std::string grant = allocate({"a-td-0"});
    must(start({"a-td-0"}));
    EXPECT_EQ(use_of(grant), "unknown");
}

TEST_F(GrantTrackerTest, EndsALongFinishedGrantOnlyIfItsUnitsAreNoLongerOffered) {
    pb::Inventory inventory;
    inventory.add_resources()->set_name("rdma/p-td");
    pb::Offer& offer = *inventory.mutable_resources(0)->add_offers();
    offer.set_address("a");
    offer.set_units(1);
    allocate({"a-td-0"});
    const std::string shrunk = allocate({"a-td-1"});
    const std::string withdrawn = allocate({"a-var-0"});
    list({{"one", {"a-td-0"}}, {"two", {"a-td-1", "a-var-0"}}});
    now_ += 2 * GrantTracker::kExpiry;
    tracker_->end_unoffered(inventory, now_);
    list({});
    tracker_->end_unoffered(inventory, now_);
    EXPECT_THAT(over(), IsEmpty()) << "one list that omits a container proves nothing";

    now_ += GrantTracker::kExpiry;
    tracker_->end_unoffered(inventory, now_);
    EXPECT_THAT(over(), UnorderedElementsAre(shrunk, withdrawn));
    EXPECT_THAT(tracker_->resources(), ElementsAre("rdma/p-td"));
}

TEST_F(GrantTrackerTest, GivesAnUnlistedInitContainerTimeFromEachStart) {
    const std::string init = allocate({"a-td-0"});
    for (int sandbox = 0; sandbox < 2; ++sandbox) {
        now_ += 5min;
        const Owners none{.asked = now_};
        must(start({"a-td-0"}, &none));
        now_ += 20s;
        list({});
        EXPECT_EQ(use_of(init), "in use");
        now_ += 20s;
        list({});
        EXPECT_EQ(use_of(init), "finished");
    }
}

TEST_F(GrantTrackerTest, LearnsNothingOfAGrantFromAnOlderList) {
    const std::string earlier = allocate({"a-td-0"});
    now_ += 5s;
    const std::string later = allocate({"a-td-0"});
    list({{"earlier", {"a-td-0"}}}, 1s);
    list({}, 2s);
    EXPECT_EQ(use_of(earlier), "in use, earlier");
    EXPECT_EQ(use_of(later), "unknown");
}

TEST_F(GrantTrackerTest, NeverEndsALivePodsGrantAndAlwaysOneWhoseUnitWentOn) {
    std::mt19937 random(test::seed());
    using Pod = std::map<Names, std::string>;  // the grant of each container's units
    std::array<Pod, 3> pods;                   // each has two units of its own
    for (int round = 0; round < test::rounds(200, 5000); ++round) {
        const size_t slot = random() % pods.size();
        const Names both{unit_id("a", pb::UNIT_KIND_TD, 2 * slot),
                         unit_id("a", pb::UNIT_KIND_TD, 2 * slot + 1)};
        const Pod before = std::exchange(pods[slot], {});
        pods[slot][both] = allocate(both);
        if (random() % 3 == 0) restart();
        if (random() % 2 == 0) pods[slot][{both[0]}] = allocate({both[0]});
        for (const auto& [ids, name] : before) {
            ASSERT_TRUE(exists(state_.over() / name)) << "in round " << round;
            remove_tree(state_.grants() / name);
            remove_tree(state_.over() / name);
        }
        ASSERT_THAT(over(), IsEmpty()) << "in round " << round;
        now_ += 1min * (random() % 30);
        if (random() % 3 == 0) restart();
        for (const auto& [ids, name] : pods[slot]) {
            if (random() % 4 != 0) {
                ASSERT_THAT(must(start(ids)), ElementsAre(name));
            }
            open(name);
        }
    }
}

}  // namespace
}  // namespace verbshare::plugin
