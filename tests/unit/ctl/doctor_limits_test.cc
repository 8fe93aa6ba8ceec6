#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include "ctl/doctor.h"

namespace verbshare::ctl {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;

// The lines of one check in a cluster, as "result message / fix".
std::vector<std::string> lines_of_check(const std::string& name, const std::string& status_text) {
    pb::Status status;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(status_text, &status));
    const report::Doctor doctor = diagnose(status, {.now = 0, .in_cluster = true});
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

}  // namespace
}  // namespace verbshare::ctl
