// `verbshare info` and `verbshare doctor` on a working device.
#include "tests/device/holder.h"
#include "tests/exec/commands.h"

namespace verbshare::test {
namespace {

using PodReports = HolderTest;

TEST_F(PodReports, InfoAndDoctorWorkBesideAProgramThatHasEveryPage) {
    const Environment container = node->new_container(2, 1);
    const Lease lease = open_in(container);
    const std::vector<Td> tds = take_all_tds(lease);
    const Var var = lease.map_var(0);
    const Neighbour neighbour(*nic);

    const Outcome info = run({program("verbshare"), "info"}, container);
    EXPECT_TRUE(succeeded(info));
    EXPECT_TRUE(contains(info.output, nic->name() + " (" + nic->address() + ")"));
    EXPECT_TRUE(contains(info.output, "2 td, 1 var\n  in use  3/3 pages, 1/1 VARs\n"));
    EXPECT_TRUE(contains(info.output, "port 1  active"));

    const Outcome doctor = run({program("verbshare"), "doctor", "--json"}, container);
    EXPECT_TRUE(contains(doctor.output, R"({"name":"data","result":"ok")"));
    EXPECT_TRUE(contains(doctor.output, R"({"name":"devx","result":"ok")"));
    EXPECT_EQ(json_at(doctor.output, "ok"), doctor.status == 0 ? "true" : "false");
}

TEST_F(PodReports, DoctorFailsOnASmallMemlockLimitAndNamesTheSetting) {
    const Environment container = node->new_container(1);
    EXPECT_EQ(in_child([&] {
                  ASSERT_TRUE(limit_memlock(64 << 10));
                  const Outcome small = run({program("verbshare"), "doctor"}, container);
                  EXPECT_EQ(small.status, 1);
                  EXPECT_TRUE(contains(small.output, "FAIL  memlock   64 KiB"));
                  EXPECT_TRUE(contains(small.output, "fix: set memlock in the pool's config"));

                  ASSERT_TRUE(limit_memlock(0));
                  EXPECT_TRUE(contains(run({program("verbshare"), "doctor"}, container).output,
                                       "FAIL  data      ibv_reg_mr"));
              }),
              0);
}

TEST_F(PodReports, DoctorAcceptsAnyMemlockLimitThatACapabilityLifts) {
    const Environment container = node->new_container(1);
    const Lease lease = open_in(container);
    const auto doctor_under = [&](const std::string& bytes) {
        return run({"prlimit", "--memlock=" + bytes, program("verbshare"), "doctor"}, container);
    };
    if (run({"prlimit", "--memlock=134217728", "true"}).status != 0 ||
        !succeeded(run(Command{"prlimit", "--memlock=0"} + plain_verbs({"open", "pin-mib=1"}),
                       container))) {
        GTEST_SKIP() << "needs CAP_IPC_LOCK, and a hard limit of 128 MiB";
    }
    for (const int mib : {1, 32, 128}) {
        EXPECT_TRUE(contains(doctor_under(std::to_string(mib << 20)).output,
                             "ok    memlock   " + std::to_string(mib) + " MiB, lifted by"));
    }
}

}  // namespace
}  // namespace verbshare::test
