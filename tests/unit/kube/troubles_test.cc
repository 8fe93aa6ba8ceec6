#include <random>

#include "base/host/printable.h"
#include "tests/support/checks.h"
#include "tests/support/process.h"
#include "tests/unit/kube/played_cluster.h"

namespace verbshare::kube {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// With a * after each that sets the condition.
std::vector<std::string> reasons_in(const Result<pb::Status>& status) {
    std::vector<std::string> reasons;
    for (const auto& [key, trouble] : troubles_of(status, kStart)) {
        reasons.push_back(trouble.reason + (trouble.in_condition ? "*" : ""));
    }
    return reasons;
}

TEST(Troubles, AHealthyNodeHasNoneAndNorHasOneWithoutANic) {
    pb::Status status = healthy_status();
    EXPECT_THAT(reasons_in(status), IsEmpty());
    status.add_problems()->set_code(ENXIO);
    EXPECT_THAT(reasons_in(status), IsEmpty());
}

TEST(Troubles, EveryReasonIsInTheDocs) {
    pb::Status status = healthy_status();
    for (const char* reason :
         {"absent", "paused", "port_down", "stock_short", "too_many_leases", "firmware_hung",
          "unusable", "no_rdma_cm", "exclusive_netns", "no_pds"}) {
        add_fault(status, "0000:3b:00.0", reason);
    }
    for (const char* reason :
         {"over_use", "pds_exhausted", "device_reset", "split_lease", "open_refused"}) {
        add_notice(status, "shop", "web", reason);
    }
    for (const int code : {ENODEV, EBADMSG, ENOSPC}) {
        status.add_problems()->set_code(code);
    }
    status.clear_registered();
    const std::string page = test::must(read_file(test::source_dir() / "docs/events.md", 1 << 20));
    const Troubles troubles = troubles_of(status, kStart);
    EXPECT_EQ(troubles.size(), 19);
    for (const auto& [key, trouble] : troubles) {
        EXPECT_THAT(page, HasSubstr("| `" + trouble.reason + "` |"));
        EXPECT_NE(trouble.in_condition, trouble.pod.has_value());
    }
}

TEST(Troubles, WhatTakesNoFreeUnitAwayLeavesTheConditionAlone) {
    pb::Status status = healthy_status();
    status.add_pools()->add_warnings()->set_cause("it spans two fabrics");
    status.mutable_memlock_hook()->set_cause("CDI is off");
    pb::LeaseStatus& lease = *status.add_leases();
    lease.set_state("draining");
    lease.set_since_unix_seconds(kStart - 299);
    EXPECT_THAT(reasons_in(status), ElementsAre("RDMAMemlockNotRaised", "RDMAPoolWarning"));
    lease.set_since_unix_seconds(kStart - 300);
    EXPECT_THAT(reasons_in(status), testing::Contains("RDMALeaseStuckDraining"));
}

TEST(Troubles, AnAgentThatIsAwayOrStartingIsTheOnlyOne) {
    EXPECT_THAT(reasons_in(fail(ECONNREFUSED, "no agent runs")), ElementsAre("RDMAAgentAway*"));
    pb::Status status;
    add_fault(status, "0000:3b:00.0", "absent");
    EXPECT_THAT(reasons_in(status), ElementsAre("RDMAAgentStarting*"));
}

TEST(Troubles, AContainersNoticesOfOneReasonAreOne) {
    pb::Status status = healthy_status();
    add_notice(status, "shop", "web").set_device("0000:3b:00.0");
    add_notice(status, "shop", "web").set_device("0000:af:00.0");
    status.mutable_notices(1)->set_evict(true);
    const Troubles troubles = troubles_of(status, kStart);
    ASSERT_EQ(troubles.size(), 1);
    EXPECT_EQ(troubles.begin()->second.message,
              "container main, on 2 devices: it has too much; ask for more");
    EXPECT_TRUE(troubles.begin()->second.evict);
}

TEST(Troubles, PoolsThatNoDriverOffersAreOneWithTheDriversOwnWords) {
    pb::Status status = healthy_status();
    for (const char* resource : {"roce:threadDomains", "roce:vars"}) {
        pb::UnitStatus& units = *status.add_units();
        units.set_resource(resource);
        units.set_pool("roce");
        units.set_dra(true);
    }
    const auto only = [&] { return troubles_of(status, kStart).begin()->second; };
    ASSERT_THAT(reasons_in(status), ElementsAre("RDMAClaimsNotOffered*"));
    EXPECT_THAT(only().message, HasSubstr("no DRA driver offers pool roce; set dra.enabled"));
    EXPECT_EQ(only().grace, 10s);
    status.mutable_driver_problem()->set_cause("it has no CDI");
    status.mutable_driver_problem()->set_fix("turn it on");
    EXPECT_EQ(only().message, "it has no CDI; turn it on");

    // With no such pool, only a driver that is missed by claims is a trouble.
    status.mutable_units()->DeleteSubrange(1, 2);
    EXPECT_THAT(reasons_in(status), ElementsAre("RDMAClaimsNotOffered*"));
    status.set_driver_connected(true);
    EXPECT_THAT(reasons_in(status), IsEmpty());
}

TEST(Troubles, AClaimsNoticeNamesTheClaim) {
    pb::Status status = healthy_status();
    add_notice(status, "shop", "web").mutable_container()->set_name("claim:web-nic");
    EXPECT_EQ(troubles_of(status, kStart).begin()->second.message,
              "claim web-nic: it has too much; ask for more");
}

TEST(Troubles, ANameThatNoPodCanHaveReachesNoPath) {
    for (const char* name : {"", "..", "a/b", "a?b", "a b", "a%2f", "a\nb"}) {
        pb::Status status = healthy_status();
        add_notice(status, "shop", name);
        add_notice(status, name, "web");
        EXPECT_THAT(reasons_in(status), IsEmpty()) << name;
    }
}

TEST(Troubles, AnyTextGivesAShortPrintableMessageInAnyOrder) {
    std::mt19937 random(test::seed());
    const std::array<std::string, 7> pieces{"a", "\n", "\x1b[2J", "\xff", "é", "𝄞", "\""};
    for (int round = 0; round < test::rounds(50, 5000); ++round) {
        pb::Status status = healthy_status();
        for (int device = 0; device < 4; ++device) {
            std::string text;
            for (size_t left = random() % 600; left > 0; --left) {
                text += pieces[random() % pieces.size()];
            }
            add_fault(status, std::to_string(device), "port_down", text);
            pb::Notice& notice = add_notice(status, "shop", "web");
            notice.set_device(std::to_string(device));
            notice.mutable_problem()->set_cause(text);
        }
        const Troubles troubles = troubles_of(status, kStart);
        ASSERT_EQ(troubles.size(), 5);
        status.mutable_notices()->SwapElements(0, static_cast<int>(random() % 4));
        for (const auto& [key, trouble] : troubles_of(status, kStart)) {
            ASSERT_EQ(trouble.message, troubles.at(key).message);
            ASSERT_LE(trouble.message.size(), kMaxEventMessageSize);
            ASSERT_EQ(printable(trouble.message), trouble.message);
        }
    }
}

}  // namespace
}  // namespace verbshare::kube
