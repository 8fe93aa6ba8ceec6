#include <random>

#include "tests/support/checks.h"
#include "tests/unit/kube/played_cluster.h"

namespace verbshare::kube {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Property;

struct Reporting : testing::Test, PlayedCluster {
    void over_use() {
        add_pod("shop", "web", "first");
        add_notice(*status, "shop", "web").set_evict(true);
    }
};

TEST_F(Reporting, AnIdleNodeMakesNoCallAndARestartOnlyReads) {
    run(3h);
    EXPECT_EQ(condition().status(), "False");
    EXPECT_EQ(calls.size(), 2);
    restart();
    run(1min);
    EXPECT_EQ(calls.size(), 3);
    EXPECT_EQ(conditions.size(), 1);
}

TEST_F(Reporting, AFaultShowsAtOnceAndClearsFiveSecondsAfterItsEnd) {
    run(10s);
    add_fault(*status, "0000:3b:00.0", "port_down", "no link; check the cable");
    run(1s);
    EXPECT_EQ(condition().status(), "True");
    EXPECT_EQ(condition().reason(), "RDMAPortDown");
    EXPECT_EQ(condition().message(), "0000:3b:00.0: no link; check the cable");
    EXPECT_THAT(reasons("node-1"), ElementsAre("RDMAPortDown"));
    add_fault(*status, "0000:af:00.0", "absent");
    run(1s);
    EXPECT_EQ(condition().reason(), "RDMAAbsent");
    EXPECT_EQ(condition().last_transition_time().seconds(), kStart + 10);
    status = healthy_status();
    run(5s);
    EXPECT_EQ(condition().status(), "False");
}

TEST_F(Reporting, AFaultThatLastsOutlivesItsEventAndTheLossOfItsCondition) {
    add_fault(*status, "0000:3b:00.0", "port_down");
    run(1min);
    for (int expiry = 0; expiry < 3; ++expiry) {
        events.clear();
        conditions.clear();
        run(kRefreshPeriod);
        EXPECT_THAT(reasons("node-1"), ElementsAre("RDMAPortDown"));
        EXPECT_EQ(condition().reason(), "RDMAPortDown");
    }
    EXPECT_EQ(calls.size(), 12);
}

TEST_F(Reporting, RestartsMakeNoSecondEventAndLeaveTheConditionAlone) {
    add_fault(*status, "0000:3b:00.0", "port_down");
    over_use();
    const pb::Status faulty = *status;
    for (int round = 0; round < 5; ++round) {
        status = faulty;
        run(5s);
        restart();
        status = fail(ECONNREFUSED, "no agent runs");
        run(2s);
        status = pb::Status();
        run(20s);
    }
    EXPECT_EQ(events.size(), 2);
    EXPECT_EQ(conditions.size(), 1);
}

TEST_F(Reporting, AnAgentOrAKubeletMayBeAwayForThreeSeconds) {
    pb::Status unregistered = healthy_status();
    unregistered.clear_registered();
    const std::map<std::string, Result<pb::Status>> outages{
        {"RDMAAgentAway", fail(ECONNREFUSED, "no agent runs")},
        {"RDMANotRegistered", unregistered}};
    for (const auto& [reason, outage] : outages) {
        for (const auto length : {3s, 4s}) {
            status = healthy_status();
            run(10s);
            status = outage;
            run(length);
            EXPECT_EQ(condition().reason(), length == 3s ? "RDMAHealthy" : reason);
        }
    }
}

TEST_F(Reporting, AFlappingPortWithChangingWordsSettlesToThreeCallsAMinute) {
    std::mt19937 random(test::seed());
    for (int round = 0; round < test::rounds(5, 200); ++round) {
        restart();
        const auto flap = [&, longest = 1 + random() % 50](int64_t until) {
            for (bool down = true; second < until; down = !down) {
                status = healthy_status();
                if (down) add_fault(*status, "0", "port_down", std::to_string(random()));
                run(std::chrono::seconds(1 + random() % longest));
            }
        };
        flap(second + 1500);
        calls.clear();
        flap(second + 600);
        EXPECT_LE(calls.size(), 30);
        EXPECT_EQ(condition().status(), "True");
    }
    EXPECT_EQ(events.size(), 1);
}

TEST_F(Reporting, TheConditionListsEightFaults) {
    for (int device = 0; device < 100; ++device) {
        add_fault(*status, std::to_string(device), "port_down");
    }
    run(1s);
    EXPECT_THAT(condition().message(), testing::EndsWith("| and 92 more"));
    EXPECT_EQ(events.size(), 50);
    run(25s);
    EXPECT_EQ(events.size(), 100);
}

TEST_F(Reporting, ANoisyTenantDelaysNoOtherPodAndNotTheNode) {
    for (int number = 0; number < 100; ++number) {
        add_pod("noisy", std::to_string(number), "noisy");
        add_notice(*status, "noisy", std::to_string(number));
        add_notice(*status, "shop", "big").set_grant(std::to_string(number));
    }
    add_pod("shop", "big", "big");
    run(10s);
    EXPECT_LE(events.size(), 50 + 2 * 10);
    add_pod("shop", "web", "web");
    add_notice(*status, "shop", "web", "device_reset");
    add_fault(*status, "0000:3b:00.0", "absent");
    run(1s);
    EXPECT_THAT(reasons("web"), ElementsAre("RDMADeviceReset"));
    EXPECT_THAT(reasons("node-1"), ElementsAre("RDMAAbsent"));
}

TEST_F(Reporting, OnlyThePodOfTheGrantIsToldWhateverTheClocks) {
    for (const auto ahead : {-3600s, 0s, 3600s}) {
        PlayedCluster cluster;
        cluster.clock_ahead = ahead;
        cluster.add_pod("shop", "same", "same", kStart + ahead.count() + 1);
        cluster.add_pod("shop", "later", "later", kStart + ahead.count() + 3);
        cluster.add_pod("shop", "moved", "moved", 0).mutable_spec()->set_node_name("node-2");
        for (const char* name : {"same", "later", "moved", "gone"}) {
            add_notice(*cluster.status, "shop", name).set_evict(true);
        }
        cluster.run(5min);
        EXPECT_THAT(cluster.reasons("same"), ElementsAre("RDMAEvicted", "RDMAOverUse"));
        EXPECT_EQ(cluster.events.size(), 2);
        EXPECT_THAT(cluster.evicted, ElementsAre("same"));
        EXPECT_EQ(cluster.count("/pods/gone"), 1);
    }
}

TEST_F(Reporting, TheLongestNameGivesAValidEventName) {
    const std::string name = std::string(199, 'a') + "." + std::string(53, 'b');
    add_pod("shop", name, "long");
    add_notice(*status, "shop", name);
    run(1s);
    ASSERT_EQ(events.size(), 1);
    EXPECT_THAT(events.begin()->second.metadata().name(),
                testing::MatchesRegex("a{199}[.][0-9a-f]{1,16}"));
}

TEST_F(Reporting, APodIsEvictedOnceAfterAnUnbrokenMinute) {
    over_use();
    run(59s);
    const pb::Status over = std::exchange(*status, healthy_status());
    run(1s);
    status = over;
    run(60s);
    EXPECT_THAT(evicted, IsEmpty());
    run(1s);
    EXPECT_THAT(evicted, ElementsAre("first"));
    EXPECT_THAT(reasons("first"), ElementsAre("RDMAEvicted", "RDMAOverUse"));
    restart();
    run(5min);
    EXPECT_EQ(evicted.size(), 1);
}

TEST_F(Reporting, APoolThatOnlyReportsEvictsNobody) {
    over_use();
    status->mutable_notices(0)->set_evict(false);
    run(1h);
    EXPECT_EQ(count("/eviction"), 0);
}

TEST_F(Reporting, APodThatTakesTheNameMeanwhileIsNotEvicted) {
    over_use();
    run(30s);
    add_pod("shop", "web", "second");
    run(5min);
    EXPECT_EQ(count("/eviction"), 0);
    EXPECT_THAT(reasons("second"), IsEmpty());
}

class ReportingAClaim : public Reporting {
protected:
    ReportingAClaim() {
        over_use();
        status->mutable_notices(0)->mutable_container()->set_name("claim:nic");
        add_pod("shop", "cart", "second", kStart + 10);
        add_pod("shop", "till", "third", kStart + 20);
        // The pod that it was prepared for has ended.
        for (const char* name : {"cart", "till"}) {
            k8s::ResourceClaim::Consumer& pod = *claim.mutable_status()->add_reserved_for();
            pod.set_resource("pods");
            pod.set_name(name);
        }
    }

    k8s::ResourceClaim& claim =
        claims["/apis/resource.k8s.io/v1/namespaces/shop/resourceclaims/nic"];
};

TEST_F(ReportingAClaim, ThePodsThatHaveItNowAreEvictedInTurn) {
    run(5min);
    EXPECT_THAT(evicted, ElementsAre("second"));
    EXPECT_THAT(reasons("first"), IsEmpty());
    EXPECT_THAT(reasons("second"), ElementsAre("RDMAEvicted", "RDMAOverUse"));
    claim.mutable_status()->mutable_reserved_for()->DeleteSubrange(0, 1);
    run(2min);
    EXPECT_THAT(evicted, ElementsAre("second", "third"));
    EXPECT_THAT(reasons("third"), ElementsAre("RDMAEvicted"));
}

TEST_F(ReportingAClaim, ALaterClaimOfThatNameIsLeftAlone) {
    claim.mutable_metadata()->mutable_creation_timestamp()->set_seconds(kStart + 10);
    run(5min);
    EXPECT_THAT(evicted, IsEmpty());
    EXPECT_THAT(events, IsEmpty());
}

TEST_F(Reporting, ClaimsWithNoDriverAreReportedThoughNoPoolIsLeft) {
    status->mutable_driver_problem()->set_cause("claims hold units");
    status->set_driver_connected(true);
    run(1min);
    EXPECT_EQ(condition().reason(), "RDMAHealthy");
    status->set_driver_connected(false);
    run(1min);
    EXPECT_EQ(condition().reason(), "RDMAClaimsNotOffered");
    EXPECT_EQ(condition().message(), "claims hold units");
}

TEST_F(Reporting, ADisruptionBudgetIsNamedAndWaitedFor) {
    over_use();
    refuse = [](const std::string& path) {
        return path.ends_with("/eviction") ? Answer{Outcome::kDisruptionBudget, "web-pdb"}
                                           : Answer{};
    };
    run(11min);
    EXPECT_THAT(reasons("first"), ElementsAre("RDMAEvictionBlocked", "RDMAOverUse"));
    EXPECT_THAT(events, testing::Contains(testing::Pair(
                            testing::_, Property(&k8s::Event::message, HasSubstr("web-pdb")))));
    EXPECT_LE(count("/eviction"), 15);
    refuse = nullptr;
    run(1min);
    EXPECT_THAT(evicted, ElementsAre("first"));
}

TEST_F(Reporting, AStaticPodIsToldByTheKubeletsUidAndNotEvicted) {
    over_use();
    k8s::Pod& mirror = add_pod("shop", "web", "mirror", kStart + 30);
    (*mirror.mutable_metadata()->mutable_annotations())["kubernetes.io/config.mirror"] = "static";
    run(2min);
    EXPECT_THAT(reasons("static"), ElementsAre("RDMAEvictionBlocked", "RDMAOverUse"));
    EXPECT_EQ(count("/eviction"), 0);
}

TEST_F(Reporting, OneRefusedCallHoldsUpNoOther) {
    refuse = [](const std::string& path) {
        return path.find("/shop/") == std::string::npos ? Answer{Outcome::kRefused} : Answer{};
    };
    add_fault(*status, "0000:3b:00.0", "port_down");
    run(10min);
    EXPECT_LE(calls.size(), 2 * 15);
    over_use();
    run(1s);
    EXPECT_THAT(reasons("first"), ElementsAre("RDMAOverUse"));
}

TEST_F(Reporting, AServerThatIsAwayIsSparedAndLaterToldWhatItMissed) {
    refuse = [](const std::string&) { return Answer{Outcome::kUnavailable}; };
    for (int device = 0; device < 20; ++device) {
        add_fault(*status, std::to_string(device), "port_down");
    }
    run(1min);
    status = healthy_status();
    run(4min);
    EXPECT_LE(calls.size(), 15);
    refuse = nullptr;
    run(1min);
    EXPECT_EQ(events.size(), 20);
    EXPECT_EQ(condition().status(), "False");
}

TEST_F(Reporting, RetryAfterIsObeyed) {
    refuse = [](const std::string&) { return Answer{Outcome::kUnavailable, "", "", 100s}; };
    over_use();
    run(100s);
    EXPECT_EQ(calls.size(), 1);
    run(26s);
    EXPECT_EQ(calls.size(), 2);
}

TEST(SeededReporting, AfterAnyFaultsTheClusterComesToShowTheStatus) {
    std::mt19937 random(test::seed());
    for (int round = 0; round < test::rounds(20, 2000); ++round) {
        SCOPED_TRACE(round);
        PlayedCluster cluster;
        cluster.refuse = [&](const std::string&) {
            const std::array outcomes{Outcome::kDone, Outcome::kDone, Outcome::kRefused,
                                      Outcome::kUnavailable};
            return Answer{outcomes[random() % outcomes.size()]};
        };
        std::map<std::string, int64_t> over_since;
        const std::array<std::string, 3> names{"a", "b", "c"};
        for (const std::string& name : names) {
            cluster.add_pod("shop", name, name);
        }
        for (int change = 0; change < 20; ++change) {
            cluster.status = healthy_status();
            for (const std::string& name : names) {
                if (random() % 3 == 0)
                    add_fault(*cluster.status, name, "stock_short", std::to_string(random() % 3));
                if (random() % 2 == 0) {
                    add_notice(*cluster.status, "shop", name).set_evict(true);
                    over_since.emplace(name, cluster.second);
                } else {
                    over_since.erase(name);
                }
            }
            if (random() % 8 == 0) cluster.restart();
            const size_t before = cluster.evicted.size();
            cluster.run(std::chrono::seconds(1 + random() % 40));
            for (size_t index = before; index < cluster.evicted.size(); ++index) {
                ASSERT_GT(cluster.second - over_since.at(cluster.evicted[index]), 60);
            }
        }
        cluster.refuse = nullptr;
        cluster.run(3min);
        ASSERT_EQ(cluster.condition().status(),
                  cluster.status->devices().empty() ? "False" : "True");
        for (const pb::DeviceStatus& device : cluster.status->devices()) {
            const std::string message = device.address() + ": " + device.fault().message();
            ASSERT_THAT(cluster.condition().message(), HasSubstr(message));
            ASSERT_THAT(cluster.events, testing::Contains(testing::Pair(
                                            testing::_, Property(&k8s::Event::message, message))));
        }
        for (const auto& [name, since] : over_since) {
            ASSERT_EQ(std::ranges::count(cluster.evicted, name), 1);
        }
        cluster.calls.clear();
        cluster.run(5min);
        ASSERT_THAT(cluster.calls, IsEmpty());
    }
}

}  // namespace
}  // namespace verbshare::kube
