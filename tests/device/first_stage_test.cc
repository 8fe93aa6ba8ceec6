// The first stage's cases that need the VM. Processes that LD_PRELOAD cannot reach would lose the
// simulator's variables too.
#include "tests/device/holder.h"
#include "tests/exec/commands.h"

namespace verbshare::test {
namespace {

class FirstStage : public HolderTest {
protected:
    void SetUp() override {
        if (!exists(Path("/run/mlx5-vm"))) GTEST_SKIP() << "it needs mlx5-vm";
        if (sanitized()) GTEST_SKIP() << "the sanitizers read their options from the environment";
        HolderTest::SetUp();
    }

    // The container has only a stand-in for the device node, so what works is on the lease.
    Outcome in_container(const Command& command) {
        const Path files = node->state().pod_files() / node->inventory().pod_files();
        return run(with_first_stage(command, files, nic->node().filename()),
                   node->new_container(1));
    }
};

TEST_F(FirstStage, ARankThatSshdStartsIsOnTheLease) {
    if (getenv("VERBSHARE_TEST_LONG") == nullptr)
        GTEST_SKIP() << "it is left to scripts/test --long";
    const char* sshd = getenv("VERBSHARE_TEST_SSHD");
    if (sshd == nullptr) GTEST_SKIP() << "tests/exec/unpack-sshd gave no sshd";
    const Outcome rank = in_container({source_dir() / "tests/exec/through-sshd", sshd,
                                       test_program("plain-verbs"), "open", "qps=1"});
    EXPECT_TRUE(succeeded(rank));
    EXPECT_TRUE(contains(rank.output, "open: ok\nqps: ok\n"));
}

// The simulator's shim calls dlsym, which would wait for the constructor.
TEST_F(FirstStage, ItLoadsThePreloadInAConstructorAmidThreadsSignalsAndAFork) {
    const Command racing{test_program("awkward-calls"), "racing",
                         test_program("verbs-in-constructor.so")};
    EXPECT_EQ(in_container(racing).output, "the constructor opened mlx5_0\nok\n");
}

TEST_F(FirstStage, AProgramWithAFileCapabilityOrASetuidBitIsOnTheLeaseAndIgnoresOurVariables) {
    if (!exists(Path("/sbin/setcap"))) GTEST_SKIP() << "needs libcap2-bin";
    const std::string script = R"(
        as_user() {
            setpriv --reuid 1000 --regid 1000 --clear-groups prlimit --memlock=65536 \
                env VERBSHARE_GRANTS=/nowhere VERBSHARE_TIMEOUT_MS=never /run/program "$@"
        }
        cp "$0" /run/program
        as_user list
        /sbin/setcap cap_ipc_lock=ep /run/program
        as_user open qps=1 pin-mib=1
        /sbin/setcap -r /run/program
        chmod u+s /run/program
        as_user open tds=1)";
    const std::string output =
        in_container({"sh", "-ec", script, test_program("plain-verbs")}).output;
    EXPECT_TRUE(output.starts_with("verbshare: VERBSHARE_TIMEOUT_MS must be")) << output;
    EXPECT_TRUE(output.ends_with("\nlist: ok\nopen: ok\nqps: ok\npin-mib: ok\nopen: ok\ntds: ok\n"))
        << output;
}

}  // namespace
}  // namespace verbshare::test
