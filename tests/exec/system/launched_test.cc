// The launcher as a parent, and on nodes that only the simulator can offer.
#include <gmock/gmock.h>
#include <sys/wait.h>

#include "proto/unit.h"
#include "tests/exec/commands.h"
#include "tests/support/checks.h"
#include "tests/support/node.h"

namespace verbshare::test {
namespace {

using testing::HasSubstr;

class Launched : public testing::Test {
protected:
    void boot(const std::string& devices = "{}") {
        node.emplace(NodeSpec{.topology = "devices: [" + devices + "]"});
        container = node->new_container(2);
    }
    Outcome report(const Command& words) {
        return run(Command{program("verbshare")} + words, container);
    }
    Outcome shell(const std::string& script) {
        return run(under_exec({"sh", "-c", script}), container);
    }

    std::optional<Node> node;
    Environment container;
};

TEST_F(Launched, TheCommandsEndIsTheLaunchers) {
    boot();
    EXPECT_EQ(shell("exit 42").status, 42);
    EXPECT_EQ(run(under_exec({"no-such-program"}), container).status, 127);
    EXPECT_EQ(run(under_exec({"/"}), container).status, 126);
    // The outer shell tells a death by signal from an exit with the same status.
    EXPECT_THAT(run(Command{"bash", "-c", R"("$@"; true)", "bash"} +
                        under_exec({"sh", "-c", "kill -USR1 $$"}),
                    container)
                    .output,
                HasSubstr("User defined signal 1"));
}

TEST_F(Launched, AProgramThatHasLostThePreloadFailsWithTheReason) {
    boot();
    const std::string verbs = test_program("plain-verbs");
    // It keeps the simulator's shim, which stands for the kernel.
    const Command script{"sh", "-c", R"(LD_PRELOAD=${LD_PRELOAD#*:} exec "$0" open)", verbs};
    const Outcome lost = run(
        Command{source_dir() / "tests/exec/as-pod", build_dir(), "uverbs0"} + under_exec(script),
        container);
    if (lost.status == 77) GTEST_SKIP() << "cannot make a mount namespace";
    EXPECT_EQ(lost.status, 1);
    EXPECT_THAT(lost.output, AllOf(HasSubstr("lost LD_PRELOAD"), HasSubstr("preload: true")));

    EXPECT_EQ(shell("true").output, "");
    EXPECT_EQ(shell(verbs + " open; exit 3").output, "open: ok\n");
}

TEST_F(Launched, SignalsReachTheCommand) {
    boot();
    Process script(under_exec({"bash", "-c",
                               "trap 'echo got HUP' HUP; trap 'echo got USR2' USR2; "
                               "trap 'exit 9' TERM; echo ready; while :; do read -t 0.05; done"}),
                   container);
    ASSERT_TRUE(script.says("ready"));
    kill(script.pid(), SIGHUP);
    EXPECT_TRUE(script.says("got HUP"));
    kill(script.pid(), SIGUSR2);
    EXPECT_TRUE(script.says("got USR2"));
    kill(script.pid(), SIGTERM);
    EXPECT_EQ(script.wait(), 9);
}

TEST_F(Launched, ATerminalsInterruptReachesTheCommandOnceInAnyProcessGroup) {
    boot();
    for (const Command& steps : {Command{"signals"}, {"own-group", "signals"}}) {
        const Fd terminal(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
        ASSERT_EQ(unlockpt(terminal.get()), 0);
        const Command on_terminal{"sh", "-c", R"(exec setsid --wait --ctty "$@" <"$0")",
                                  ptsname(terminal.get())};
        Process session(on_terminal + plain_verbs(steps), container);
        ASSERT_TRUE(session.says("signals: ")) << session.output();
        ASSERT_EQ(write(terminal.get(), "\x03", 1), 1);
        ASSERT_TRUE(session.says("INT ")) << session.output();
        // The launcher passes signals on in order, so a second interrupt would come before this.
        kill(tcgetpgrp(terminal.get()), SIGTERM);
        EXPECT_EQ(session.wait(), 0);
        EXPECT_THAT(session.output(), HasSubstr("signals: INT ok\n"));
    }
}

TEST_F(Launched, KillingTheLauncherKillsTheCommandAndFreesTheLease) {
    boot();
    Process holder(plain_verbs({"open", "tds=1", "wait"}), container);
    ASSERT_TRUE(holder.says("tds: ok"));
    kill(holder.pid(), SIGKILL);
    EXPECT_TRUE(eventually([&] { return node->at_rest(); }));
}

TEST_F(Launched, TheCommandInheritsNoFdOrSignalStateOfTheLaunchers) {
    boot();
    const Command ignoring{"env", "--ignore-signal=CHLD,HUP", "--block-signal=USR1"};
    for (const Command& look :
         {Command{"grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"}, {"ls", "/proc/self/fd"}}) {
        EXPECT_EQ(run(ignoring + under_exec(look), container).output,
                  run(ignoring + look, container).output);
    }
}

TEST_F(Launched, WithoutPlaceholdersAScriptKeepsItsBraces) {
    boot();
    const Command script{"bash", "-c", "exec {fd}>/dev/null; echo '{{pci}}' $((fd >= 10))"};
    EXPECT_EQ(run(under_exec(script, {"--no-placeholders"}), container).output, "{{pci}} 1\n");
}

TEST_F(Launched, ThePyverbsExampleMakesAQpOnTheLease) {
    if (test::sanitized())
        GTEST_SKIP() << "Python lacks the runtime that the sanitized library needs";
    if (run({"/usr/bin/python3", "-c", "import pyverbs"}).status != 0)
        GTEST_SKIP() << "needs python3-pyverbs";
    boot();
    const Outcome example =
        run({source_dir() / "examples/pyverbs/on_lease.py", build_dir() / "lib/libverbshare.so.1"},
            container);
    EXPECT_TRUE(succeeded(example));
    EXPECT_THAT(example.output, AllOf(HasSubstr("mlx5_0: QP "), HasSubstr("4096 bytes")));
}

TEST_F(Launched, PlaceholdersAndReportsCoverEachGrantedDevice) {
    boot("{address: '0000:3b:00.0'}, {address: '0000:5e:00.0'}, {address: '0000:af:00.0'}");
    const std::vector units{unit_id("0000:3b:00.0", pb::UNIT_KIND_TD, 9),
                            unit_id("0000:af:00.0", pb::UNIT_KIND_TD, 0)};
    container = node->container({node->allocate(units)});
    EXPECT_EQ(shell("echo {pci} {pci:1} {ibdev:1}").output, "0000:3b:00.0 0000:af:00.0 mlx5_2\n");
    EXPECT_THAT(shell("echo {pci:2}").output, HasSubstr("the lease's last device is 1"));

    const std::string listed = run(plain_verbs({"list"}, {"--report", "--json"}), container).output;
    EXPECT_THAT(listed,
                AllOf(HasSubstr(" mlx5_0 "), HasSubstr(" mlx5_2 "), Not(HasSubstr("mlx5_1"))));
    EXPECT_EQ(json_at(listed, "devices/1/address"), "\"0000:af:00.0\"");
    EXPECT_EQ(json_at(report({"info", "--json"}).output, "devices/1/name"), "\"mlx5_2\"");
}

TEST_F(Launched, AProgramThatOpensTheDeviceAgainAfterAResetGetsAFreshLease) {
    boot("{address: '0000:3b:00.0'}");
    Process survivor(plain_verbs({"open", "qps=1", "wait", "open", "qps=1"}), container);
    ASSERT_TRUE(survivor.says("qps: ok"));
    node->sim().fault("0000:3b:00.0", "unbind");
    node->sim().fault("0000:3b:00.0", "bind", {"--name", "mlx5_7", "--uverbs", "7"});
    ASSERT_TRUE(eventually([&] { return report({"info"}).output.starts_with("mlx5_7"); }));
    survivor.send("\n");
    EXPECT_EQ(survivor.wait(), 0) << survivor.output();
}

TEST_F(Launched, InfoAndDoctorNameTheUsableGidWhenGidZeroIsEmpty) {
    boot(
        "{linkType: ether, gids: [empty, 'fe80::1 v2', '2001:db8::1 v2', 192.0.2.1 v1, "
        "192.0.2.1 v2]}");
    const std::string info = report({"info"}).output;
    EXPECT_THAT(info, HasSubstr("GID 4   RoCE v2     192.0.2.1  (use this one)\n"));
    EXPECT_THAT(info, Not(HasSubstr("GID 0")));
    EXPECT_EQ(json_at(report({"info", "--json"}).output, "devices/0/ports/0/gidIndex"), "4");
    EXPECT_THAT(report({"doctor"}).output, AllOf(HasSubstr("use GID 4"), HasSubstr("ok    data")));
}

// The loopback address stands for the container's own, since every network namespace has it.
TEST_F(Launched, TheContainersOwnGidComesBeforeTheNodes) {
    boot("{linkType: ether, gids: [203.0.113.77 v2, 127.0.0.1 v1, 127.0.0.1 v2]}");
    EXPECT_THAT(report({"info"}).output,
                AllOf(HasSubstr("GID 2   RoCE v2     127.0.0.1  (use this one)\n"),
                      Not(HasSubstr("secondary network"))));
    EXPECT_THAT(report({"doctor"}).output, HasSubstr("ok    gid"));
}

TEST_F(Launched, WithOnlyTheNodesGidInfoAndDoctorSayWhoNeedsASecondaryNetwork) {
    boot("{linkType: ether, gids: [203.0.113.77 v2]}");
    const auto advice = AllOf(HasSubstr("NVIDIA's"), HasSubstr("secondary network"));
    EXPECT_THAT(report({"info"}).output, advice);
    const Outcome doctor = report({"doctor"});
    EXPECT_THAT(doctor.output, AllOf(HasSubstr("warn  gid"), advice));
    EXPECT_EQ(doctor.status, 0);
}

TEST_F(Launched, WithNoGidInfoAndDoctorAskForASecondaryNetwork) {
    boot("{linkType: ether, gids: [empty]}");
    EXPECT_THAT(report({"info"}).output,
                AllOf(HasSubstr("no usable GID"), HasSubstr("secondary network")));
    const Outcome doctor = report({"doctor"});
    EXPECT_EQ(doctor.status, 1);
    EXPECT_THAT(doctor.output, AllOf(HasSubstr("FAIL  gid"), HasSubstr("secondary network")));
}

TEST_F(Launched, DoctorAndTheExampleUseWhicheverPortIsActive) {
    boot("{port: [down, up]}");
    EXPECT_THAT(report({"doctor"}).output,
                AllOf(HasSubstr("ok    port      mlx5_0 port 1 is down, so use another"),
                      HasSubstr("ok    data      mlx5_0 port 2")));
    EXPECT_THAT(report({"info"}).output, HasSubstr("port 2  active"));
    EXPECT_TRUE(succeeded(run({program("verbshare-hello")}, container)));
}

TEST_F(Launched, DoctorNamesAPortThatIsDownAndAVerbThatFails) {
    boot();
    const Process holder(under_exec({"cat"}), container);
    node->sim().fail("mlx5_0", "create-qp", 1, EINVAL);
    EXPECT_THAT(report({"doctor"}).output, HasSubstr("FAIL  data      ibv_create_qp on mlx5_0"));
    node->sim().fault("mlx5_0", "port-down");
    EXPECT_THAT(report({"doctor"}).output, HasSubstr("FAIL  port      mlx5_0 port 1 is down"));
}

}  // namespace
}  // namespace verbshare::test
