#include <sys/resource.h>

#include <random>

#include "tests/system/ctl/operator.h"

namespace verbshare::test {
namespace {

using SoftAndHard = std::pair<rlim_t, rlim_t>;
constexpr SoftAndHard kInherited{4096, 32768};

void set_memlock(pid_t pid, SoftAndHard limits) {
    const rlimit limit{limits.first, limits.second};
    ASSERT_EQ(prlimit(pid, RLIMIT_MEMLOCK, &limit, nullptr), 0);
}

// Stands for a container that its runtime has created.
class Created {
public:
    explicit Created(SoftAndHard limits = kInherited) { set_memlock(process_.pid(), limits); }

    std::string pid() const { return std::to_string(process_.pid()); }
    std::string state() const { return R"({"ociVersion":"1.2.0","pid":)" + pid() + "}"; }
    SoftAndHard memlock() const {
        rlimit limit{};
        EXPECT_EQ(prlimit(process_.pid(), RLIMIT_MEMLOCK, nullptr, &limit), 0);
        return {limit.rlim_cur, limit.rlim_max};
    }

private:
    Process process_{{"sleep", "infinity"}};
};

// Plays the runtime, which stops the container unless the hook succeeds.
void play_runtime(const Command& hook, const std::string& state) {
    const TempDir directory;
    Command command{"sh", "-c", R"(exec "$@" <"$0")", directory.write("state", state)};
    command.insert(command.end(), hook.begin(), hook.end());
    EXPECT_THAT(run(command), exits(0, ""));
}

class MemlockProgram : public testing::Test {
protected:
    // Returns the errno that the hook recorded.
    int run_hook(rlim_t bytes, const std::string& state, Command command = {}) {
        const Path outcome = scratch_.write("outcome", "");
        command.insert(command.end(), {hook_, std::to_string(bytes), outcome});
        play_runtime(command, state);
        return std::stoi(must(read_file(outcome, 16)));
    }

    static bool may_raise_hard_limits() {
        return run({"prlimit", "--memlock=0", "prlimit", "--memlock=1", "true"}).status == 0;
    }

    const std::string hook_ = program("verbshare-memlock-hook");
    TempDir scratch_;
    Created container_;
};

TEST_F(MemlockProgram, OfSeveralLimitsTheHighestWins) {
    for (const auto& [asked, soft] :
         {SoftAndHard{0, 4096}, {8192, 8192}, {16384, 16384}, {8192, 16384}}) {
        EXPECT_EQ(run_hook(asked, container_.state()), 0);
        EXPECT_EQ(container_.memlock(), SoftAndHard(soft, kInherited.second));
    }
}

TEST_F(MemlockProgram, ItRaisesTheHardLimitToo) {
    if (!may_raise_hard_limits()) GTEST_SKIP() << "it needs CAP_SYS_RESOURCE";
    for (const rlim_t bytes : {rlim_t{256} << 20, RLIM_INFINITY}) {
        EXPECT_EQ(run_hook(bytes, container_.state()), 0);
        EXPECT_EQ(container_.memlock(), SoftAndHard(bytes, bytes));
    }
}

TEST_F(MemlockProgram, WithoutTheCapabilityItGoesUpToTheHardLimitAndRecordsWhy) {
    Command confined;
    if (may_raise_hard_limits()) confined = {"setpriv", "--bounding-set=-sys_resource"};
    EXPECT_EQ(run_hook(RLIM_INFINITY, container_.state(), confined), EPERM);
    EXPECT_EQ(container_.memlock(), SoftAndHard(kInherited.second, kInherited.second));
}

TEST_F(MemlockProgram, NoAnnotationTurnsItOnAnotherProcess) {
    const Created other;
    // Pieces of a JSON string, escaped as a runtime does.
    const std::vector<std::string> pieces{R"(\"pid\":)" + other.pid(),
                                          R"(\"},)",
                                          R"(\\)",
                                          R"(\u0000)",
                                          R"(\u0022)",
                                          R"(\n)",
                                          "{",
                                          "}",
                                          "[",
                                          ",",
                                          "%n%s",
                                          "\xf0\x9f\x92\xa5",
                                          "pid",
                                          other.pid(),
                                          std::string(16384, '[')};
    std::mt19937 random(seed());
    const auto text = [&] {
        std::string joined;
        for (size_t count = random() % 16; count > 0; --count) {
            joined += pieces[random() % pieces.size()];
        }
        return '"' + joined + '"';
    };
    for (int round = 0; round < rounds(20, 200); ++round) {
        set_memlock(std::stoi(container_.pid()), kInherited);
        const std::string annotations = R"("annotations":{"pid":")" + other.pid() + R"(",)" +
                                        text() + ":" + text() + "," + text() + ":" + text() + "}";
        const std::string pid = R"("pid":)" + container_.pid();
        const auto [first, second] =
            round % 2 == 0 ? std::tie(annotations, pid) : std::tie(pid, annotations);
        ASSERT_EQ(run_hook(8192, std::string("{").append(first).append(",").append(second) + "}"),
                  0);
        ASSERT_EQ(container_.memlock().first, 8192);
        ASSERT_EQ(other.memlock(), kInherited);
    }
}

TEST_F(MemlockProgram, AStateWithNoSoundPidChangesNothingAndStopsNoContainer) {
    const std::string pid = container_.pid();
    const std::string wrapped = std::to_string(std::stoll(pid) + (1LL << 32));
    for (const std::string& state :
         Lines{"", pid, "[" + pid + "]", R"({"pid":0})", R"({"pid":)" + pid,
               R"({"pid":-)" + pid + "}", R"({"pid":")" + pid + R"("})", R"({"pid":)" + pid + ".5}",
               R"({"pid":)" + wrapped + "}", R"({"annotations":{"pid":)" + pid + "}}",
               std::string(100000, '[')}) {
        EXPECT_EQ(run_hook(8192, state), EBADMSG) << state.substr(0, 100);
    }
    EXPECT_EQ(container_.memlock(), kInherited);
}

TEST_F(MemlockProgram, ItNeedsNoFileOfTheNode) {
    if (sanitized()) GTEST_SKIP() << "a sanitized program cannot be static";
    if (geteuid() != 0) GTEST_SKIP() << "chroot needs root";
    std::filesystem::copy_file(hook_, scratch_ / "hook");
    play_runtime({"unshare", "--root", scratch_.path(), "/hook", "8192", "/absent"},
                 container_.state());
    EXPECT_EQ(container_.memlock().first, 8192);
}

// An agent that inherited a small limit, and whose pool asks for more.
class MemlockNode : public testing::Test {
protected:
    void start(const Command& options) {
        node_.start_simulator();
        node_.set_config("pools: [{resourceName: p, threadDomains: 8, vars: 1, memlock: 1Mi}]");
        node_.start_agent(options);
        set_memlock(node_.agent().pid(), kInherited);
        plugin_.emplace(connect_as_plugin(node_, {"rdma/p-td", "rdma/p-var"}));
    }

    Node node_{Node::Off{}};
    const Path cdi_ = node_.scratch() / "cdi";
    const Path hook_ = node_.scratch() / "hook";
    std::optional<ControlClient> plugin_;
};

TEST_F(MemlockNode, DoctorLearnsFromTheFirstContainersWhetherTheRuntimeHasCdi) {
    if (run({"prlimit", "--memlock=1048576", "true"}).status != 0)
        GTEST_SKIP() << "the memlock limit is below 1 MiB";
    start({"--cdi-dir", cdi_, "--hook-dir", hook_});
    EXPECT_THAT(node_.inventory().resources(1).cdi_devices(),
                testing::ElementsAre("verbshare/memlock=1048576"));
    EXPECT_THAT(ctl(node_, {"doctor"}), exits(0, "p: 1 MiB if the runtime has CDI"));

    ASSERT_TRUE(node_.moves_data(node_.units(pb::UNIT_KIND_TD, 0, 1)));
    EXPECT_THAT(ctl(node_, {"doctor"}), exits(1, "p: 1 MiB is not in effect: CDI is off"));

    const Created container({4096, 1 << 20});
    play_runtime({hook_ / "verbshare-memlock-hook", "1048576", hook_ / "limits/1048576"},
                 container.state());
    EXPECT_EQ(container.memlock().first, 1048576);
    EXPECT_THAT(ctl(node_, {"doctor"}), exits(0, "p: 1 MiB is too little"));
}

TEST_F(MemlockNode, ALostSpecIsBackBeforeAContainerStarts) {
    start({"--cdi-dir", cdi_, "--hook-dir", hook_});
    const auto units = node_.units(pb::UNIT_KIND_TD, 0, 1);
    node_.allocate(units);
    must(node_.start(units));
    remove_tree(cdi_);
    must(node_.start(units));
    EXPECT_THAT(list_directory(cdi_), testing::ElementsAre("verbshare-memlock-1048576.yaml"));
}

TEST_F(MemlockNode, WithNoDirectoriesContainersStartWithoutTheHook) {
    start({});
    EXPECT_THAT(node_.inventory().resources(0).cdi_devices(), testing::IsEmpty());
    EXPECT_TRUE(node_.moves_data(node_.units(pb::UNIT_KIND_TD, 0, 1)));
    EXPECT_THAT(ctl(node_, {"doctor"}), exits(1, "fix: start the agent with --hook-dir"));
}

TEST_F(MemlockNode, SelinuxIsReadFromTheNodesSysfs) {
    const Path enforce = node_.scratch().write("sys/fs/selinux/enforce", "0");
    start({"--sysfs", node_.scratch() / "sys"});
    EXPECT_FALSE(node_.status().selinux_enforcing());
    node_.scratch().write(enforce, "1");
    EXPECT_THAT(ctl(node_, {"doctor"}).output, testing::HasSubstr("warn  selinux"));
}

}  // namespace
}  // namespace verbshare::test
