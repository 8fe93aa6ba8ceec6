#include "agent/grants/grant_store.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <random>

#include "agent/grants/locked_ranges.h"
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
    const LeaseRequest request = request_on("a", {var, tds, var});
    EXPECT_THAT(request.grants, UnorderedElementsAre(tds, var));
    EXPECT_THAT(request.units, ElementsAre(9, 10, unit_key(pb::UNIT_KIND_VAR, 0)));
    EXPECT_EQ(count_of(request.units, pb::UNIT_KIND_TD), 2);
    EXPECT_EQ(count_of(request.units, pb::UNIT_KIND_VAR), 1);
    EXPECT_THAT(request_on("b", {var, tds}).grants, ElementsAre(tds));
}

TEST_F(GrantTest, IsRefusedForARepeatedIdOrTooManyDevices) {
    EXPECT_THAT(message_of(load_grant(write({"a-td-1", "b-td-1", "a-td-1"}), "")),
                HasSubstr("a-td-1 is repeated"));
    std::vector<std::string> units;
    while (units.size() <= kMaxDevicesPerGrant) {
        units.push_back(std::to_string(units.size()) + "-td-0");
    }
    EXPECT_EQ(load_grant(write(units), "").code(), EBADMSG);
}

TEST_F(HoldTest, NamesItsDeviceAndLease) {
    const GrantPtr held = grant({"a-td-0", "b-td-0", "c-td-0"});
    const Fd record = must(open_record(held->directory));
    const uint64_t last_id = (uint64_t{1} << kLeaseIdBits) - 1;
    EXPECT_FALSE(is_held(*held));
    must(place_holds({{held, record.get()}}, "a", last_id));
    must(place_holds({{held, record.get()}}, "b", 0));
    EXPECT_THAT(must(held_leases(*held, "a")), ElementsAre(last_id));
    EXPECT_THAT(must(held_leases(*held, "b")), ElementsAre(0));
    EXPECT_THAT(must(held_leases(*held, "c")), IsEmpty());
    EXPECT_FALSE(is_held(*held, "b", 1));

    give_up_holds({{held, record.get()}}, "a");
    EXPECT_FALSE(is_held(*held, "a", last_id));
    EXPECT_TRUE(is_held(*held, "b", 0));
}

TEST_F(HoldTest, OutlivesTheAgentAndEndsWithTheLastCopyOfTheFd) {
    GrantPtr held = grant({"a-td-0"});
    Fd record = must(open_record(held->directory));
    Fd childs = must(duplicate(record.get()));
    must(place_holds({{held, must(duplicate(record.get())).get()}}, "a", 5));
    held = must(load_grant(held->directory, ""));
    record.reset();
    EXPECT_THAT(must(held_leases(*held, "a")), ElementsAre(5));
    childs.reset();
    EXPECT_FALSE(is_held(*held));
}

TEST_F(HoldTest, NeedsAnFdThatCanRead) {
    const GrantPtr held = grant({"a-td-0"});
    const Fd path = must(open_file((held->directory / kGrantRecordFile).c_str(), O_PATH));
    EXPECT_EQ(place_holds({{held, path.get()}}, "a", 5).code(), EACCES);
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
            must(place_holds({{held, holders[count % 2].get()}}, "a", byte));
            if (byte >= 10 && byte < 90) locked.insert(byte);
        }
        std::set<off_t> found;
        for (ByteRange range : must(locked_ranges(held->records.all()[0]->get(), {10, 90}, 100))) {
            while (range.begin < range.end) {
                ASSERT_TRUE(found.insert(range.begin++).second);
            }
        }
        ASSERT_EQ(found, locked);
        ASSERT_LE(must(held_leases(*held, "a")).size(), 8);
    }
}

class GrantStoreTest : public Granting {
protected:
    void restart() {
        store_.emplace(state_, must(Inotify::create()));
        must(store_->rescan());
    }
    static std::vector<Path> directories_of(const Grants& grants) {
        std::vector<Path> directories(grants.size());
        std::ranges::transform(grants, directories.begin(), &Grant::directory);
        return directories;
    }
    std::vector<Path> added() const { return directories_of(store_->all()); }
    GrantPtr known(const Path& directory) const { return store_->find(directory.filename()); }
    void mark_over(const Path& directory) {
        directory_.write("over/" + directory.filename().native(), "");
    }
    Fd hold(const Path& directory, uint64_t lease) {
        Fd record = must(open_record(directory));
        must(place_holds({{store_->with_record(record.get()), record.get()}}, "a", lease));
        return record;
    }

    std::optional<GrantStore> store_;
};

TEST_F(GrantStoreTest, LoadsEachGrantOnce) {
    const Path first = write({"a-td-0"});
    restart();
    const Path second = write({"a-td-1"});
    EXPECT_THAT(directories_of(store_->catch_up()), ElementsAre(second));
    EXPECT_THAT(store_->catch_up(), IsEmpty());
    must(store_->rescan());
    EXPECT_THAT(added(), UnorderedElementsAre(first, second));
}

TEST_F(GrantStoreTest, DeletesAGrantOnceItIsOverAndItsHolderHasGone) {
    const Path old = write({"a-td-0"});
    const Path young = write({"a-td-0"});
    restart();
    EXPECT_THAT(store_->retire(), IsEmpty());
    Fd record = hold(old, 1);
    mark_over(old);
    store_->catch_up();
    EXPECT_THAT(directories_of(store_->in_use()), ElementsAre(young));
    restart();
    EXPECT_THAT(store_->retire(), IsEmpty());

    record.reset();
    EXPECT_THAT(directories_of(store_->retire()), ElementsAre(old));
    EXPECT_THAT(list_directory(state_.grants()), ElementsAre(young.filename()));
    EXPECT_THAT(list_directory(state_.over()), IsEmpty());
}

TEST_F(GrantStoreTest, RemovesAMarkerThatHasNoGrant) {
    mark_over("gone");
    restart();
    mark_over("gone-too");
    store_->catch_up();
    EXPECT_THAT(list_directory(state_.over()), IsEmpty());
}

TEST_F(GrantStoreTest, CountsAGrantAsInUseUntilItsFirstOpenOrAsItsSourceSays) {
    const Path directory = write({"a-td-0"});
    restart();
    const auto say = [&](bool in_use) {
        pb::UseRequest uses;
        uses.add_grants()->set_name("unknown");
        uses.add_grants()->set_name(directory.filename());
        uses.mutable_grants(1)->set_in_use(in_use);
        return store_->note_use(uses).size();
    };
    EXPECT_EQ(store_->in_use().size(), 1);
    GrantStore::note_open(*known(directory));
    restart();
    EXPECT_EQ(store_->in_use().size(), 0);
    EXPECT_EQ(say(true), 0);
    EXPECT_EQ(store_->in_use().size(), 1);
    EXPECT_EQ(say(false), 1);
    EXPECT_TRUE(known(directory)->idle);

    // The same news again must not take the ready lease of a container that has started since.
    GrantStore::note_start(*known(directory));
    EXPECT_EQ(say(false), 0);
    EXPECT_FALSE(known(directory)->idle);
}

TEST_F(GrantStoreTest, PutsARecordBackAndSeesTheHoldsOnBothFiles) {
    const Path directory = write({"a-td-0"});
    const std::string bytes = must(read_file(directory / kGrantRecordFile, 4096));
    restart();
    const GrantPtr held = known(directory);
    const Fd earlier = hold(directory, 1);
    for (int round = 0; round < 20; ++round) {
        remove_tree(round % 2 == 0 ? state_.grants() : directory);
        store_->catch_up();
        ASSERT_TRUE(store_->needs_rescan());
        must(store_->rescan());
        must(store_->mend(held));
    }
    EXPECT_EQ(must(read_file(directory / kGrantRecordFile, 4096)), bytes);
    const Fd later = hold(directory, 2);
    EXPECT_THAT(must(held_leases(*held, "a")), UnorderedElementsAre(1, 2));
    EXPECT_EQ(store_->with_record(earlier.get()), held);
    EXPECT_EQ(held->records.all().size(), 3);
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
    if (test::sanitized()) GTEST_SKIP() << "the sanitizer needs fds of its own";
    restart();
    const Path waiting = write({"a-td-0"});
    testing::internal::CaptureStderr();
    rlimit usual{};
    getrlimit(RLIMIT_NOFILE, &usual);
    const rlimit none{0, usual.rlim_max};
    setrlimit(RLIMIT_NOFILE, &none);
    store_->catch_up();
    std::ignore = store_->rescan();
    setrlimit(RLIMIT_NOFILE, &usual);
    EXPECT_EQ(std::ranges::count(testing::internal::GetCapturedStderr(), '\n'), 1);
    EXPECT_THAT(added(), IsEmpty());
    must(store_->rescan());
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
    GrantStore::note_open(*store_->all()[0]);
    EXPECT_EQ(store_->in_use(), store_->all());
    GrantStore::note_over(*store_->all()[0]);
    store_->retire();
    EXPECT_THAT(list_directory(state_.runs()), IsEmpty());
}

}  // namespace
}  // namespace verbshare::test
