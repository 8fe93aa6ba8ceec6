// What the launcher decides without a device.
#include <gmock/gmock.h>
#include <poll.h>

#include <random>

#include "base/unix_socket.h"
#include "native/launcher/arguments.h"
#include "native/launcher/json.h"
#include "native/launcher/placeholders.h"
#include "tests/support/checks.h"
#include "tests/support/process.h"
#include "tests/support/temp_dir.h"

namespace verbshare::test {
namespace {

using testing::HasSubstr;

// With each placeholder as <field,device>.
std::string filled(std::string_view word) {
    std::string result;
    while (!word.empty()) {
        const launcher::Piece piece = launcher::take_piece(word);
        result += piece.text;
        if (piece.field) {
            result += Text<31>('<', static_cast<int>(*piece.field), ',', piece.device, '>').view();
        }
    }
    return result;
}

TEST(Placeholders, AreFilledAnywhereInAWord) {
    EXPECT_EQ(filled("{pci},cmd_fd={fd},pd_handle={pd}"), "<2,0>,cmd_fd=<0,0>,pd_handle=<1,0>");
    EXPECT_EQ(filled("{ibdev:12}{ibdev}:1"), "<3,12><3,0>:1");
    EXPECT_EQ(filled(R"({"fd":{fd}})"), R"({"fd":<0,0>})");
    EXPECT_EQ(filled("{fd:99999999999}"), "<0,4294967295>");
}

TEST(Placeholders, LeaveTheCommandsOwnBracesAlone) {
    for (const char* word :
         {"{}", "{", "{fd", "{fds}", "{fd:}", "{fd:-1}", "${fd}", "{a,b}", "$"}) {
        EXPECT_EQ(filled(word), word);
    }
    EXPECT_EQ(filled("exec {{fd}}>log {{pci:1}}{pd}"), "exec {fd}>log {pci:1}<1,0>");
}

TEST(Placeholders, NeverChangeTextThatNamesNone) {
    std::mt19937 random(seed());
    const std::array parts{"{", "}", "$", ":", "1", "f", "pc", "{p", " "};
    for (int round = 0; round < rounds(5000, 500000); ++round) {
        std::string word;
        for (size_t count = random() % 12; count > 0; --count) {
            word += parts[random() % parts.size()];
        }
        ASSERT_EQ(filled(word), word);
    }
}

TEST(LauncherJson, KeepsAnyTextAsText) {
    std::array<char, 128> bytes{};
    FILE* out = fmemopen(bytes.data(), bytes.size(), "w");
    launcher::Json(out).list("a").text(nullptr, "\"\\\n\xff%sé").object().end_object().end_list();
    fclose(out);
    EXPECT_STREQ(bytes.data(), R"({"a":["\"\\\u000a\ufffd%sé",{}]})"
                               "\n");
}

Outcome launch(Command words) {
    const TempDir no_grants;
    words.insert(words.begin(), program("verbshare"));
    return run(words, {{"VERBSHARE_GRANTS", no_grants / "absent"}});
}

TEST(Launcher, HasHelpAndAVersion) {
    for (const Command& words : {Command{"--help"}, {"exec", "-h"}, {"doctor", "--help"}}) {
        const Outcome help = launch(words);
        EXPECT_EQ(help.status, 0);
        EXPECT_EQ(help.output, launcher::help_text());
    }
    EXPECT_EQ(launch({"--version"}).output, "verbshare " VERBSHARE_VERSION "\n");
}

TEST(Launcher, NamesWhatIsWrongWithItsArguments) {
    const std::vector<std::pair<Command, std::string>> cases{
        {{}, "no command"},
        {{"run\n\x1b"}, R"(unknown command 'run\x0a\x1b')"},
        {{"exec"}, "needs a command"},
        {{"exec", "--"}, "needs a command"},
        {{"exec", "--json", "true"}, "--json needs --report"},
        {{"exec", "--repor", "true"}, "does not take '--repor'"},
        {{"exec", "--processes"}, "from 1 to 65536, not ''"},
        {{"exec", "--processes=0", "true"}, "not '0'"},
        {{"exec", "--processes", "-1", "true"}, "not '-1'"},
        {{"exec", "--processes", "2x", "true"}, "not '2x'"},
        {{"exec", "--processes", "4294967297", "true"}, "not '4294967297'"},
        {{"info", "--report"}, "does not take '--report'"},
        {{"doctor", "mlx5_0"}, "does not take 'mlx5_0'"},
    };
    for (const auto& [words, message] : cases) {
        const Outcome refused = launch(words);
        EXPECT_EQ(refused.status, 2) << message;
        EXPECT_THAT(refused.output, HasSubstr(message));
    }
}

TEST(Launcher, WithoutAGrantSaysWhatToRequestAndRunsNothing) {
    for (const Command& words : {Command{"exec", "echo", "it ran", "--help"},
                                 {"info"},
                                 {"doctor"},
                                 {"doctor", "--json"}}) {
        const Outcome refused = launch(words);
        EXPECT_EQ(refused.status, 1);
        EXPECT_THAT(refused.output, HasSubstr("add rdma/mlx5-td to the container's resources"));
        EXPECT_THAT(refused.output, Not(HasSubstr("it ran")));
    }
}

TEST(Launcher, AsAContainersFirstProcessEndsOnSigtermWhileItWaitsForTheLease) {
    Command command{"unshare", "--map-root-user", "--pid", "--fork", "true"};
    if (run(command).status != 0) GTEST_SKIP() << "cannot make a pid namespace";
    command.back() = program("verbshare");
    command.insert(command.end(), {"exec", "true"});
    TempDir grants;
    grants.write("mlx5-td/record", "x");
    const Fd silent = must(listen_unix((grants / "mlx5-td/socket").c_str(), SOCK_SEQPACKET, 0666));
    Process launcher(command, {{"VERBSHARE_GRANTS", grants.path()}});

    pollfd waiting{silent.get(), POLLIN};
    ASSERT_EQ(poll(&waiting, 1, 60000), 1) << launcher.output();
    const Fd connection(accept(silent.get(), nullptr, nullptr));
    ucred peer{};
    socklen_t size = sizeof peer;
    ASSERT_EQ(getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size), 0);
    kill(peer.pid, SIGTERM);
    EXPECT_EQ(launcher.wait(), 128 + SIGTERM) << launcher.output();
}

TEST(Launcher, PrefersItsOwnLibraryToTheImages) {
    TempDir image;
    image.write("libverbshare.so.1", "not a library");
    EXPECT_EQ(run({program("verbshare"), "--version"}, {{"LD_LIBRARY_PATH", image.path()}}).output,
              "verbshare " VERBSHARE_VERSION "\n");
}

TEST(Launcher, SaysWhenItsPreloadIsMissing) {
    const TempDir prefix;
    std::filesystem::create_directory(prefix / "bin");
    std::filesystem::copy_file(program("verbshare"), prefix / "bin/verbshare");
    const Outcome refused =
        run({prefix / "bin/verbshare", "exec", "true"}, {{"LD_LIBRARY_PATH", build_dir() / "lib"}});
    EXPECT_EQ(refused.status, 1);
    EXPECT_THAT(refused.output, HasSubstr("lib/libverbshare-preload.so; run /run/verbshare/bin"));
}

}  // namespace
}  // namespace verbshare::test
