#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include "ctl/doctor.h"

namespace verbshare::ctl {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;

// The lines of one check in a cluster, as "result message / fix".
std::vector<std::string> lines_of_check(const std::string& name, const std::string& status_text,
                                        const std::string& kernel = "6.12.0") {
    pb::Status status;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(status_text, &status));
    const report::Doctor doctor =
        diagnose(status, {.now = 0, .in_cluster = true, .kernel = kernel});
    std::vector<std::string> lines;
    for (const report::Check& check : doctor.checks()) {
        if (check.name() == name)
            lines.push_back(check.result() + " " + check.message() + " / " + check.fix());
    }
    return lines;
}

TEST(DoctorLimits, APoolsMemlockPassesOnlyOnceAContainerHasHadIt) {
    const std::string small_node = "memlock_bytes: 65536 pools {name: 'a' devices: 1 ";
    const std::string off = "memlock_hook {cause: 'CDI is off' fix: 'turn it on'}";
    const std::vector<std::pair<std::string, std::string>> cases{
        {"}", "^fail 64 KiB; .* / `memlock: unlimited` in the pool"},
        {"memlock_bytes: 4096}", "^fail 64 KiB; "},
        {"memlock_bytes: -1}", "^warn a: unlimited if the runtime has CDI.* / run this again"},
        {"memlock_bytes: -1 memlock_raised: true}", "^ok a: unlimited"},
        {"memlock_bytes: 268435456 memlock_raised: true} pools {name: 'empty'}", "^ok a: 256 MiB"},
        {"memlock_bytes: 1048576 memlock_raised: true}", "^warn a: 1 MiB is too little"},
        {"memlock_bytes: -1}" + off,
         "^fail a: unlimited is not in effect: CDI is off / turn it on"},
    };
    for (const auto& [rest, line] : cases) {
        EXPECT_THAT(lines_of_check("memlock", small_node + rest), ElementsAre(ContainsRegex(line)));
    }
    EXPECT_THAT(lines_of_check("memlock", small_node + "memlock_bytes: -1 memlock_raised: true}" +
                                              "pools {name: 'b' devices: 1}"),
                ElementsAre(ContainsRegex("^ok a: "), ContainsRegex("^fail b: 64 KiB")));
    EXPECT_THAT(
        lines_of_check("memlock", "memlock_bytes: -1 pools {devices: 1 memlock_bytes: -1}" + off),
        ElementsAre("ok unlimited / "));
}

TEST(DoctorLimits, UnderSelinuxItNamesWhatLabelsCannotFix) {
    EXPECT_THAT(lines_of_check("selinux", ""), testing::IsEmpty());
    const auto devices = ContainsRegex("^warn .* / .*setsebool -P container_use_devices on");
    const auto agent = ContainsRegex("^warn .*spc_t / keep the agent's container privileged");
    EXPECT_THAT(lines_of_check("selinux", "selinux_enforcing: true registered: 'rdma/a'"),
                ElementsAre(devices, agent));
    EXPECT_THAT(lines_of_check("selinux", "selinux_enforcing: true"),
                ElementsAre(devices, agent, ContainsRegex("plugin.securityContext")));
}

TEST(DoctorLimits, ItWarnsOfEveryKernelThatMayMixUpDoorbellRecords) {
    for (const char* old :
         {"5.9.0", "5.10.0-21-amd64", "5.12.10", "5.12", "4.18.0-553.el8_10.x86_64"}) {
        EXPECT_THAT(lines_of_check("kernel", "", old),
                    ElementsAre(ContainsRegex("^warn .*doorbell record.* / use Linux 5.13")))
            << old;
    }
    for (const char* fixed : {"5.12.11", "5.13-rc7", "5.14.0-427.el9.x86_64", "6.1.0+", "10.0"}) {
        EXPECT_THAT(lines_of_check("kernel", "", fixed), testing::IsEmpty()) << fixed;
    }
}

TEST(DoctorLimits, EachNoticeIsToldOnceWithItsContainerAndTheAgentsFix) {
    const std::string lease = "leases {id: '1' device: 'd' findings: 'over-use'} ";
    EXPECT_THAT(lines_of_check("leases", lease),
                ElementsAre(ContainsRegex("^warn .*over-use / .")));
    EXPECT_THAT(lines_of_check("leases", lease + R"(
            notices {reason: 'over_use' container {namespace: 'n' pod: 'p' name: 'c'}
                     problem {cause: 'over' fix: 'ask'}}
            notices {reason: 'device_reset' container {namespace: 'n' pod: 'init'}
                     problem {cause: 'dead' fix: 'restart'}}
            notices {reason: 'open_refused' grant: 'ab12' problem {cause: 'busy' fix: 'wait'}})"),
                ElementsAre("warn n/p/c: over / ask", "warn n/init: dead / restart",
                            "warn (grant ab12): open refused: busy / wait"));
}

TEST(DoctorLimits, ADeviceWithNoPdsLeftFailsTheStockAndNotTheDriver) {
    const std::string status = R"(devices {address: 'd' node: 'uverbs0' mlx5: true pool: 'p'
        fault {reason: 'no_pds' problem {cause: 'no PDs' fix: 'delete n/p'}}})";
    EXPECT_THAT(lines_of_check("stock", status), ElementsAre("fail d: no PDs / delete n/p"));
    EXPECT_THAT(lines_of_check("driver", status), ElementsAre(ContainsRegex("^ok ")));
    EXPECT_THAT(lines_of_check("devx", status), ElementsAre(ContainsRegex("^ok ")));
}

}  // namespace
}  // namespace verbshare::ctl
