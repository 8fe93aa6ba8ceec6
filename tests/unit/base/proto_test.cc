#include <gmock/gmock.h>

#include <random>

#include "base/unix_socket.h"
#include "proto/control_channel.h"
#include "proto/problem.h"
#include "proto/unit.h"
#include "tests/support/checks.h"
#include "tests/support/temp_dir.h"

namespace verbshare::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

pb::GrantRecord sample_record() {
    pb::GrantRecord record;
    record.set_resource("rdma/mlx5-td");
    record.add_units("0000:3b:00.0-td-17");
    record.set_allocated_unix_nanos(1);
    return record;
}

pb::Request end_of_run(const std::string& name) {
    pb::Request request;
    request.mutable_end_run()->set_name(name);
    return request;
}

TEST(UnitId, ReadsBackForEveryKindOfAddress) {
    EXPECT_EQ(unit_id("0000:3b:00.0", pb::UNIT_KIND_TD, 17), "0000:3b:00.0-td-17");
    for (const char* address : {"0000:3b:00.0", "0000:3b:00.0-sf88", "rxe_0", "a-td", "a-var-1"}) {
        for (const pb::UnitKind kind : {pb::UNIT_KIND_TD, pb::UNIT_KIND_VAR}) {
            for (const uint32_t index : {0U, 10U, kMaxUnitsPerDevice - 1}) {
                const Unit unit{address, kind, index};
                EXPECT_EQ(must(parse_unit(unit_id(unit))), unit);
            }
        }
    }
}

TEST(UnitId, HasOneSpellingAndCannotBeAPath) {
    for (const char* id : {"", "-", "td-1", "-td-1", "a-td", "a-td-", "a-qp-1", "a-TD-1", "a-td-01",
                           "a-td-+1", "a-td--1", "a-td-1 ", "a-td-16384", "a-td-4294967296",
                           "../a-td-1", "..-td-1", "a/b-td-1", "a b-td-1", "\xe9-td-1"}) {
        EXPECT_EQ(parse_unit(id).code(), EINVAL) << id;
    }
    EXPECT_TRUE(parse_unit(std::string(58, 'a') + "-td-1"));
    EXPECT_FALSE(parse_unit(std::string(59, 'a') + "-td-1"));
    EXPECT_THAT(parse_unit("a\n\x1b-td-1").error().message.c_str(), HasSubstr(R"('a\n\x1b-td-1')"));
}

TEST(StateFile, ReadsAsItWasWritten) {
    const TempDir directory;
    pb::GrantRecord read;
    must(read_state(directory.write("record", encode_state(sample_record())), read));
    EXPECT_EQ(read.DebugString(), sample_record().DebugString());
    EXPECT_EQ(read_state(directory / "missing", read).code(), ENOENT);
}

TEST(StateFile, IsRefusedIfCutExtendedOrChangedInAnyBit) {
    const std::string sound = encode_state(sample_record());
    pb::GrantRecord read;
    EXPECT_EQ(decode_state(sound + '\0', read).code(), EBADMSG);
    for (size_t at = 0; at < sound.size(); ++at) {
        EXPECT_EQ(decode_state(sound.substr(0, at), read).code(), EBADMSG) << at;
        for (int bit = 0; bit < 8; ++bit) {
            std::string changed = sound;
            changed[at] ^= 1 << bit;
            EXPECT_EQ(decode_state(changed, read).code(), EBADMSG) << at;
        }
    }
}

TEST(StateDirectory, KeepsOtherUsersOutOfTheGrants) {
    const TempDir directory;
    const StateDir state{directory / "a/b"};
    must(state.create());
    must(state.create());
    EXPECT_EQ(std::filesystem::status(state.grants()).permissions(),
              std::filesystem::perms::owner_all);
    EXPECT_THAT(StateDir{directory.write("file", "")}.create().error().message.c_str(),
                HasSubstr("--state-dir"));
}

TEST(StateDirectory, IsNeverSomebodyElsesDirectory) {
    for (const char* file : {"notes", "runs/results", "grants/thesis", "inventory"}) {
        const TempDir directory;
        must(make_directory(directory / "runs", 0755));
        const auto mode = std::filesystem::status(directory.path()).permissions();
        const Path theirs = directory.write(file, "");
        EXPECT_EQ(StateDir{directory.path()}.create().code(), ENOTEMPTY) << file;
        EXPECT_EQ(std::filesystem::status(directory.path()).permissions(), mode);
        EXPECT_TRUE(exists(theirs));
    }
    const TempDir mounted;
    must(make_directory(mounted / "lost+found", 0700));
    must(StateDir{mounted.path()}.create());
}

TEST(StateDirectory, IsStillOursWhateverACleanerRemoves) {
    for (unsigned kept = 0; kept < 1U << 7; ++kept) {
        const TempDir directory;
        const StateDir state{directory.path()};
        must(state.create());
        must(make_directory(state.grants() / random_name(), 0755));
        must(replace_file(state.inventory(), encode_state(pb::Request()), 0644));
        directory.write("lock", "");
        const std::vector<std::string> names = list_directory(state.root);
        for (size_t i = 0; i < names.size(); ++i) {
            if ((kept >> i & 1) == 0) remove_tree(state.root / names[i]);
        }
        EXPECT_EQ(state.create().code(), 0) << kept;
    }
}

TEST(ControlFrames, ComeOutWholeHoweverTheStreamIsSplit) {
    std::mt19937 random(seed());
    std::vector<std::string> sent;
    std::string stream;
    for (int i = 0; i < rounds(100, 10000); ++i) {
        stream += frame(end_of_run(sent.emplace_back(random() % 300, 'a' + i % 26)));
    }
    std::vector<std::string> received;
    std::string buffer;
    for (size_t at = 0, size = 0; at < stream.size(); at += size) {
        size = 1 + random() % (random() % 2 == 0 ? 4 : 900);
        buffer += stream.substr(at, size);
        for (pb::Request request; must(take_frame(buffer, request));) {
            received.push_back(request.end_run().name());
        }
    }
    EXPECT_EQ(received, sent);
    EXPECT_EQ(buffer, "");
}

TEST(ControlFrames, AreRefusedAtOnceIfHugeOrMalformed) {
    pb::Request request;
    std::string huge = "GET ";
    EXPECT_EQ(take_frame(huge, request).code(), EMSGSIZE);
    std::string malformed = frame(end_of_run("a"));
    malformed[4] = '\xff';
    EXPECT_EQ(take_frame(malformed, request).code(), EPROTO);
}

class ControlChannel : public testing::Test {
protected:
    TempDir directory_;
    StateDir state_{directory_.path()};
    Fd listener_ = must(listen_unix(state_.control_socket().c_str(), SOCK_STREAM, 0600));
    ControlClient client_ = must(ControlClient::connect(state_));
    Fd agent_{accept(listener_.get(), nullptr, nullptr)};
};

TEST_F(ControlChannel, ReturnsTheAgentsRefusalAsAnError) {
    must(write_all(agent_.get(), frame(refusal_of(fail(EBUSY, "a; \xff").with_fix("b; c")))));
    const auto reply = client_.call(end_of_run("a"), 60s);
    ASSERT_EQ(reply.code(), EBUSY);
    EXPECT_EQ(reply.error().cause(), "a; \\xff");
    EXPECT_EQ(reply.error().fix(), "b; c");
}

TEST_F(ControlChannel, GivesUpOnAnAgentThatNeitherReadsNorAnswers) {
    EXPECT_EQ(client_.call(end_of_run("a"), 5ms).code(), ETIME);
    EXPECT_EQ(client_.call(end_of_run(std::string(8 << 20, 'a')), 50ms).code(), ETIME);
}

TEST_F(ControlChannel, SaysThatTheAgentWentAwayInTheMiddleOfAReply) {
    must(write_all(agent_.get(), frame(sample_record()).substr(0, 6)));
    shutdown(agent_.get(), SHUT_WR);
    EXPECT_EQ(client_.call(end_of_run("a"), 60s).code(), ECONNRESET);
}

TEST_F(ControlChannel, SaysThatNoAgentRunsWhetherOrNotItLeftItsSocket) {
    listener_.reset();
    EXPECT_EQ(ControlClient::connect(state_).code(), ECONNREFUSED);
    remove_tree(state_.control_socket());
    EXPECT_EQ(ControlClient::connect(state_).code(), ECONNREFUSED);
}

}  // namespace
}  // namespace verbshare::test
