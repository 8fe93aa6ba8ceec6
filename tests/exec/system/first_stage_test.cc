// Programs in a container whose /etc/ld.so.preload names the first stage. Those that lose the
// simulator's variables are in tests/device/first_stage_test.cc.
#include <gmock/gmock.h>

#include "tests/exec/commands.h"
#include "tests/support/checks.h"
#include "tests/support/node.h"

namespace verbshare::test {
namespace {

using testing::HasSubstr;

class FirstStage : public testing::Test {
protected:
    void SetUp() override {
        if (in_container({"true"}).status == 77) GTEST_SKIP() << "cannot make a mount namespace";
    }

    Outcome in_container(const Command& command) {
        return run(with_first_stage(command, files), container);
    }
    // As on a real node, with no simulator's shim between the first stage and libc.
    Outcome without_shim(const Command& command) {
        return run(Command{"env", "-u", "LD_PRELOAD"} + with_first_stage(command, files),
                   container);
    }
    // Builds `source` with `compiler`, or gives no value if this machine cannot.
    std::optional<std::string> build(const Command& compiler, const std::string& source) {
        const Path result = node.scratch() / random_name();
        const Path file = node.scratch().write("source.c", source);
        const Outcome built = run(Command{"env"} + compiler + Command{file, "-o", result});
        return built.status == 0 ? std::optional(result.string()) : std::nullopt;
    }
    void expect_unharmed(const Command& compiler) {
        const auto built = build(compiler, R"(
            #include <fcntl.h>
            #include <stdio.h>
            #include <stdlib.h>
            int main(void) { return printf("%d %s", open("/", O_RDONLY) > 0, getenv("WORD")) < 0; })");
        if (!built) GTEST_SKIP() << "cannot build with " << testing::PrintToString(compiler);
        const Outcome outcome = without_shim({"env", "-u", "ASAN_OPTIONS", "WORD=fine", *built});
        EXPECT_TRUE(succeeded(outcome));
        EXPECT_EQ(outcome.output, "1 fine");
    }

    Node node;
    Environment container = node.new_container(2, 1);
    Path files = build_dir();
    const Command verbs{test_program("plain-verbs")};
};

TEST(FirstStageFile, NeedsNoLibraryNoVersionAndNoSymbol) {
    const Path file = build_dir() / "lib/libverbshare-first-stage.so";
    const Outcome headers = run({"objdump", "-p", file});
    ASSERT_TRUE(succeeded(headers));
    for (const char* unwanted : {"NEEDED", "VERNEED", "TLS", "RELR", "PATH", "rwx"}) {
        EXPECT_THAT(headers.output.substr(headers.output.find("Program Header")),
                    Not(HasSubstr(unwanted)));
    }
    const std::string imports = run({"nm", "-D", "--undefined-only", file}).output;
    EXPECT_THAT(imports, AllOf(HasSubstr(" w dlopen\n"), Not(HasSubstr(" U "))));
}

TEST_F(FirstStage, AProgramWithNoWrapperIsOnTheLeaseAndWithinItsQuota) {
    const Outcome outcome = in_container(
        verbs + Command{"open", "qps=3", "fork", "open-devx", "umem", "var", "tds=1", "tds=1000"});
    EXPECT_THAT(outcome.output,
                AllOf(HasSubstr("open: ok\nqps: ok\nfork: ok\nopen-devx: ok\numem: ok\nvar: page"),
                      HasSubstr("tds: ok\nverbshare: the lease's 3 pages"),
                      HasSubstr("tds: Disk quota exceeded\n")));
    EXPECT_EQ(in_container({test_program("dlvsym-verbs")}).output, "mlx5_0\n");
}

TEST_F(FirstStage, AProgramWithAPreloadOfItsOwnKeepsBoth) {
    const auto own = build({"cc", "-shared", "-fPIC"}, R"(
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <string.h>
        #include <unistd.h>
        int open(const char* path, int flags, int mode) {
            if (strstr(path, "/dev/infiniband/")) write(1, "seen\n", 5);
            return ((int (*)(const char*, int, ...))dlsym(RTLD_NEXT, "open"))(path, flags, mode);
        })");
    ASSERT_TRUE(own);
    EXPECT_EQ(in_container(Command{"env", "LD_PRELOAD=" + *own} + verbs + Command{"open", "qps=1"})
                  .output,
              "seen\nopen: ok\nqps: ok\n");
}

TEST_F(FirstStage, AProgramThatOnlyLooksAtTheNodeLoadsNothingAndNeedsNoAgent) {
    node.agent().stop();
    const Outcome outcome = in_container(
        {"bash", "-c",
         "test -c /dev/infiniband/uverbs0 && grep -o 'libverbshare-[fp].*' /proc/$$/maps | uniq"});
    EXPECT_EQ(outcome.output, "libverbshare-first-stage.so\n");
}

TEST_F(FirstStage, ItsFunctionsWorkAtAnyMoment) {
    for (const char* moment : {"before-constructors", "in-a-signal-handler", "after-vfork",
                               "while-the-linker-is-locked", "with-dlerror-pending"}) {
        EXPECT_EQ(without_shim({test_program("awkward-calls"), moment}).output, "ok\n") << moment;
    }
}

// The resolver runs while its library is relocated, which is before the first stage is.
TEST_F(FirstStage, ItSurvivesACallBeforeItIsRelocated) {
    const auto library = build({"cc", "-shared", "-fPIC", "-fno-plt"}, R"(
        #include <stdlib.h>
        static int answer(void) { return 42; }
        static void* resolve(void) { return getenv("NO_SUCH_VARIABLE") ? 0 : answer; }
        static int chosen(void) __attribute__((ifunc("resolve")));
        int ask(void) { return chosen(); })");
    ASSERT_TRUE(library);
    const auto asker = build({"cc", "-Wl,--no-as-needed", *library},
                             "int ask(void); int main(void) { return ask(); }");
    ASSERT_TRUE(asker);
    EXPECT_EQ(without_shim({*asker}).status, 42);
}

TEST_F(FirstStage, ItForwardsToALibraryThatHasOnlyTheOlderKindOfHashTable) {
    const auto library = build({"cc", "-shared", "-fPIC", "-Wl,--hash-style=sysv"},
                               R"(char* getenv(const char* name) { return "*"; })");
    ASSERT_TRUE(library);
    const auto asker =
        build({"cc", "-Wl,--no-as-needed", *library},
              R"(char* getenv(const char*); int main(void) { return *getenv(""); })");
    ASSERT_TRUE(asker);
    EXPECT_EQ(without_shim({*asker}).status, '*');
}

TEST_F(FirstStage, AStaticProgramIsUnharmed) {
    expect_unharmed({"cc", "-static"});
}

TEST_F(FirstStage, AMuslProgramIsUnharmed) {
    expect_unharmed({"musl-gcc"});
}

TEST_F(FirstStage, AProgramWithAddressSanitizerIsUnharmed) {
    expect_unharmed({"cc", "-fsanitize=address"});
}

TEST_F(FirstStage, UnderTheLauncherAProgramHoldsTheLeaseOnceAndPaysForItsPagesOnce) {
    const Command steps{"open", "qps=1", "wait"};
    const auto count_fds = [&](const Command& wrapper) {
        const Command with_pid{"sh", "-c", R"(echo $$; exec "$@")", "sh"};
        Process rank(with_first_stage(wrapper + with_pid + verbs + steps, files), container);
        EXPECT_TRUE(rank.says("qps: ok")) << rank.output();
        const std::string info = run({program("verbshare"), "info", "--json"}, container).output;
        EXPECT_EQ(json_at(info, "devices/0/pages/used"), getpagesize() == 65536 ? "2" : "1");
        const Path fds = "/proc/" + std::to_string(std::stoi(rank.output())) + "/fd";
        const auto count = std::distance(std::filesystem::directory_iterator(fds), {});
        rank.send("\n");
        EXPECT_EQ(rank.wait(), 0);
        return count;
    };
    EXPECT_EQ(count_fds({"/run/verbshare/bin/verbshare", "exec", "--"}), count_fds({}));
}

TEST_F(FirstStage, TheLibraryWorksBesideIt) {
    EXPECT_TRUE(succeeded(in_container({program("verbshare-hello")})));
    EXPECT_EQ(in_container({test_program("import-pd")}).output, "it arrived\n");
    EXPECT_TRUE(succeeded(in_container({test_program("forks-beside-verbs")})));
}

TEST_F(FirstStage, IfThePreloadDoesNotLoadTheProgramHasNoDeviceAndIsToldOnce) {
    files = node.scratch() / "files";
    create_directories(files / "bin");
    create_directories(files / "lib");
    copy(build_dir() / "lib/libverbshare-first-stage.so", files / "lib");
    EXPECT_THAT(
        in_container(verbs + Command{"list", "open"}).output,
        testing::MatchesRegex("verbshare: [^\n]*/run/verbshare/lib/libverbshare-preload.so: [^\n]*"
                              "glibc 2.28[^\n]*\nlist: ok\nopen: No such device\n"));
}

}  // namespace
}  // namespace verbshare::test
