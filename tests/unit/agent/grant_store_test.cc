#include "agent/grants/grant_store.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <random>

#include "agent/locked_ranges.h"
#include "base/unix_socket.h"
#include "tests/unit/agent/granting.h"

namespace verbshare::test {
namespace {

using GrantTest = Granting;
using HoldTest = Granting;

TEST_F(GrantTest, SortsItsUnitsByDeviceAndKind) {
    const GrantPtr tds = grant({"b-td-2", "a-td-10", "a-td-9"});
    const GrantPtr var = grant({"a-var-0"});
    EXPECT_THAT(addresses_of({tds, var}), ElementsAre("a", "b"));
    const Claim claim = claim_on("a", {var, tds, var});
    EXPECT_THAT(claim.grants, UnorderedElementsAre(tds, var));
    EXPECT_THAT(claim.units, ElementsAre(9, 10, unit_key(pb::UNIT_KIND_VAR, 0)));
    EXPECT_EQ(count_of(claim.units, pb::UNIT_KIND_TD), 2);
    EXPECT_EQ(count_of(claim.units, pb::UNIT_KIND_VAR), 1);
    EXPECT_THAT(claim_on("b", {var, tds}).grants, ElementsAre(tds));
}

TEST_F(GrantTest, IsRefusedForARepeatedIdOrTooManyDevices) {
    EXPECT_THAT(message_of(load_grant(write({"a-td-1", "b-td-1", "a-td-1"}), "", "")),
                HasSubstr("a-td-1 is repeated"));
    std::vector<std::string> units;
    while (units.size() <= kMaxDevicesPerGrant) {
        units.push_back(std::to_string(units.size()) + "-td-0");
    }
    EXPECT_EQ(load_grant(write(units), "", "").code(), EBADMSG);
}

TEST_F(HoldTest, NamesItsDeviceAndLease) {
    const GrantPtr held = grant({"a-td-0", "b-td-0", "c-td-0"});
    const Fd record = must(open_record(held->directory));
    const uint64_t last_id = (uint64_t{1} << kLeaseIdBits) - 1;
    EXPECT_FALSE(is_held(*held));
    must(place_hold({held, record.get()}, "a", last_id));
    must(place_hold({held, record.get()}, "b", 0));
    EXPECT_THAT(held_leases(*held, "a"), ElementsAre(last_id));
    EXPECT_THAT(held_leases(*held, "b"), ElementsAre(0));
    EXPECT_THAT(held_leases(*held, "c"), IsEmpty());
    EXPECT_FALSE(is_held(*held, "b", 1));

    remove_holds({held, record.get()}, "a");
    EXPECT_FALSE(is_held(*held, "a", last_id));
    EXPECT_TRUE(is_held(*held, "b", 0));
}

TEST_F(HoldTest, OutlivesTheAgentAndEndsWithTheLastCopyOfTheFd) {
    GrantPtr held = grant({"a-td-0"});
    Fd record = must(open_record(held->directory));
    Fd childs = must(duplicate(record.get()));
    must(place_hold({held, must(duplicate(record.get())).get()}, "a", 5));
    held = must(load_grant(held->directory, "", ""));
    record.reset();
    EXPECT_THAT(held_leases(*held, "a"), ElementsAre(5));
    childs.reset();
    EXPECT_FALSE(is_held(*held));
}

TEST_F(HoldTest, NeedsAnFdThatCanRead) {
    const GrantPtr held = grant({"a-td-0"});
    const Fd path = must(open_file((held->directory / kGrantRecordFile).c_str(), O_PATH));
    EXPECT_EQ(place_hold({held, path.get()}, "a", 5).code(), EACCES);
}

TEST_F(HoldTest, IsFoundAmongAnyLocksUpToALimit) {
    std::mt19937 random(seed());
    const GrantPtr held = grant({"a-td-0"});
    for (int round = 0; round < rounds(30, 3000); ++round) {
        const std::array holders{must(open_record(held->directory)),
                                 must(open_record(held->directory))};
        std::set<off_t> locked;
        for (size_t count = random() % 40; count > 0; --count) {
            const off_t byte = random() % 100;
            must(place_hold({held, holders[count % 2].get()}, "a", byte));
            if (byte >= 10 && byte < 90) locked.insert(byte);
        }
        std::set<off_t> found;
        for (ByteRange range : locked_ranges(held->record.get(), {10, 90}, 100)) {
            while (range.begin < range.end) {
                ASSERT_TRUE(found.insert(range.begin++).second);
            }
        }
        ASSERT_EQ(found, locked);
        ASSERT_LE(held_leases(*held, "a").size(), 8);
    }
}

class GrantStoreTest : public Granting {
protected:
    void restart() {
        added_.clear();
        store_.emplace(
            state_, must(Inotify::create()),
            GrantStore::Observer{[this](const GrantPtr& grant) { added_.push_back(grant); },
                                 [this](const GrantPtr& grant) { removed_.push_back(grant); }});
        must(store_->open());
    }
    std::vector<Path> added() const {
        std::vector<Path> directories;
        directories.reserve(added_.size());
        for (const GrantPtr& grant : added_) {
            directories.push_back(grant->directory);
        }
        return directories;
    }

    std::optional<GrantStore> store_;
    std::vector<GrantPtr> added_;
    std::vector<GrantPtr> removed_;
};

TEST_F(GrantStoreTest, LoadsEachGrantOnceAndOldestFirst) {
    std::vector<Path> written{write({"a-td-0"}), write({"a-td-1"}), write({"a-td-2"})};
    restart();
    written.push_back(write({"a-td-3"}));
    store_->catch_up();
    store_->catch_up();
    EXPECT_EQ(added(), written);
}

TEST_F(GrantStoreTest, DeletesASupersededGrantOnceItsHolderHasGone) {
    const Path old = write({"a-td-0"});
    restart();
    Fd record = must(open_record(old));
    must(place_hold({added_[0], record.get()}, "a", 1));

    // The new agent learns from the hold that the grant has started.
    restart();
    const Path young = write({"a-td-0"});
    store_->catch_up();
    store_->retire();
    EXPECT_TRUE(store_->book().is_superseded(added_[0]));
    EXPECT_TRUE(exists(old));

    record.reset();
    store_->retire();
    EXPECT_THAT(removed_, ElementsAre(added_[0]));
    EXPECT_THAT(list_directory(state_.grants()), ElementsAre(young.filename()));
}

TEST_F(GrantStoreTest, DoesNotTakeARunningInitContainerForAnEarlierPod) {
    const GrantPtr init = grant({"a-td-0"});
    write({"a-td-0"});
    const Fd record = must(open_record(init->directory));
    must(place_hold({init, record.get()}, "a", 1));
    restart();
    EXPECT_THAT(store_->book().superseded(), IsEmpty());
}

TEST_F(GrantStoreTest, RemembersWhichGrantsWereAllocatedBeforeAStart) {
    const Path init = write({"a-td-0"});
    write({"a-td-0"});
    restart();
    store_->book().note_open(added_[0]);
    restart();
    EXPECT_THAT(store_->book().superseded(), IsEmpty());

    write({"a-td-0"});
    restart();
    EXPECT_THAT(store_->book().superseded(), ElementsAre(added_[0]));

    must(replace_file(init / kGrantStartFile, "torn", 0400));
    restart();
    EXPECT_EQ(added_.size(), 3);
}

TEST_F(GrantStoreTest, ForgetsAGrantThatSomeoneRemoved) {
    const Path removed = write({"a-td-0"});
    restart();
    remove_tree(removed);
    remove_tree(write({"a-td-1"}));
    store_->catch_up();
    store_->retire();
    EXPECT_THAT(store_->book().all(), IsEmpty());
    EXPECT_THAT(list_directory(state_.set_aside()), IsEmpty());
}

TEST_F(GrantStoreTest, SetsAsideWhateverIsNotAGrantAndNeverWaitsForIt) {
    const Path sound = write({"a-td-0"});
    directory_.write("grants/a-file", "");
    directory_.write("grants/no-units/record", encode_state(pb::GrantRecord()));
    directory_.write("grants/directory/record/file", "");
    const auto record_in = [this](const std::string& name) {
        must(make_directory(state_.grants() / name, 0755));
        return state_.grants() / name / kGrantRecordFile;
    };
    mkfifo(record_in("fifo").c_str(), 0600);
    must(listen_unix(record_in("socket").c_str(), SOCK_STREAM, 0600));
    std::filesystem::create_symlink(sound / kGrantRecordFile, record_in("link"));
    restart();
    EXPECT_THAT(added(), ElementsAre(sound));
    EXPECT_THAT(list_directory(state_.grants()), ElementsAre(sound.filename()));
    EXPECT_EQ(list_directory(state_.set_aside()).size(), 6);
}

TEST_F(GrantStoreTest, FinishesADeletionThatAKillCutShort) {
    remove_tree(write({"a-td-0"}) / kGrantRecordFile);
    restart();
    EXPECT_THAT(list_directory(state_.grants()), IsEmpty());
    EXPECT_THAT(list_directory(state_.set_aside()), IsEmpty());
}

TEST_F(GrantStoreTest, KeepsSetAsideBounded) {
    for (int i = 0; i < 70; ++i) {
        directory_.write("grants/" + std::to_string(i), "");
    }
    restart();
    EXPECT_EQ(list_directory(state_.set_aside()).size(), 64);
}

TEST_F(GrantStoreTest, TriesAgainAndWarnsOnceWhileItHasNoFds) {
#ifdef __SANITIZE_ADDRESS__
    GTEST_SKIP() << "the sanitizer needs fds of its own";
#endif
    restart();
    const Path waiting = write({"a-td-0"});
    testing::internal::CaptureStderr();
    rlimit usual{};
    getrlimit(RLIMIT_NOFILE, &usual);
    const rlimit none{0, usual.rlim_max};
    setrlimit(RLIMIT_NOFILE, &none);
    store_->catch_up();
    store_->catch_up();
    setrlimit(RLIMIT_NOFILE, &usual);
    EXPECT_EQ(std::ranges::count(testing::internal::GetCapturedStderr(), '\n'), 1);
    EXPECT_THAT(added(), IsEmpty());
    store_->catch_up();
    EXPECT_THAT(added(), ElementsAre(waiting));
}

TEST_F(GrantStoreTest, KeepsARunAcrossARestartAndRemovesItWhole) {
    restart();
    pb::GrantRecord record;
    record.set_resource("rdma/mlx5-td");
    record.add_units("a-td-0");
    const Path directory = must(store_->create("name", record))->directory;
    EXPECT_EQ(directory, state_.runs() / "name/mlx5-td");

    restart();
    ASSERT_THAT(added(), ElementsAre(directory));
    EXPECT_EQ(store_->book().in_use(now_ + 24h), added_);
    store_->book().supersede(added_[0]);
    store_->retire();
    EXPECT_THAT(list_directory(state_.runs()), IsEmpty());
}

}  // namespace
}  // namespace verbshare::test
