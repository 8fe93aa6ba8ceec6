// What the agent says of containers, and whom it blames for a shortage.

#include "proto/problem.h"
#include "proto/unit.h"
#include "tests/system/agent/simulated_node.h"

namespace verbshare::test {
namespace {

class Notices : public SimulatedNode {
protected:
    Notices()
        : SimulatedNode(
              {"--devices", "2", "--pds", "256"},
              "pools: [{resourceName: mlx5, threadDomains: 8, vars: 2, overUse: evict}]") {}

    // Pod shop/NAME, with one grant for each list of units.
    Environment pod(const std::string& name, const std::vector<Lines>& allocations) {
        std::vector<Path> grants;
        for (const Lines& units : allocations) {
            grants.push_back(node.allocate(units));
            must(node.start(units));
            owners_[name].insert(owners_[name].end(), units.begin(), units.end());
        }
        list_owners();
        return node.container(grants);
    }
    void list_owners() { node.list_owners(owners_); }

    // As in "greedy over_use".
    testing::AssertionResult come_to_be(const Lines& expected) const {
        Lines now;
        const bool same = eventually([&] {
            now.clear();
            const pb::Status status = node.status();
            for (const pb::Notice& notice : status.notices()) {
                now.push_back(notice.container().pod() + " " + notice.reason());
            }
            return now == expected;
        });
        return testing::AssertionResult(same) << testing::PrintToString(now);
    }

    testing::AssertionResult fault_comes_to_say(const std::string& words) const {
        const auto message = [this] { return node.device(kNic).fault().message(); };
        return testing::AssertionResult(
                   eventually([&] { return message().find(words) != std::string::npos; }))
               << message();
    }

    void TearDown() override {
        node.list_owners({});
        SimulatedNode::TearDown();
    }

private:
    std::map<std::string, Lines> owners_;
};

TEST_F(Notices, AResetLeaseIsListedThroughRestartsUntilItsHolderLetsGo) {
    const Environment container = pod("waiting", {tds(0, 2)});
    pod("unopened", {tds(2, 1)});
    ScriptedHolder holder(container);
    holder.does({"open"});
    sim.fault(kNic, "fatal");
    for (int restarts = 0; restarts < 3; ++restarts) {
        if (restarts > 0) node.start_agent();
        list_owners();
        ASSERT_TRUE(come_to_be({"waiting device_reset"})) << restarts;
        const auto leases = node.status().leases();
        EXPECT_GT(std::ranges::count(leases, "reset", &pb::LeaseStatus::state), 0);
        ASSERT_TRUE(fault_becomes(""));
        ScriptedHolder(container).does({"open", "write"});
    }
    holder.does({"close"});
    EXPECT_TRUE(come_to_be({}));
}

TEST_F(Notices, AResetWhileTheAgentIsAwayIsToldToo) {
    ScriptedHolder holder(pod("waiting", {tds(0, 2)}));
    holder.does({"open"});
    node.agent().stop(SIGKILL);
    sim.fault(kNic, "fatal");
    node.start_agent();
    list_owners();
    EXPECT_TRUE(come_to_be({"waiting device_reset"}));
}

TEST_F(Notices, WhoeverLeaksEveryPdIsNamedAndTheUnitsAreUnhealthy) {
    std::optional<ScriptedHolder> leaky(std::in_place, pod("leaky", {tds(0, 1)}));
    leaky->does({"open"});
    // The agent's own try may hold the last PD for a moment.
    ASSERT_TRUE(eventually([&] { return leaky->does({"leak-pds"}), fault() == "no_pds"; }));
    EXPECT_EQ(node.inventory().resources(0).offers(0).unhealthy_size(), 8);
    EXPECT_TRUE(fault_comes_to_say("delete the pod of shop/leaky/main, which holds 2"));
    EXPECT_TRUE(come_to_be({"leaky pds_exhausted"}));

    const Environment neighbour = node.container({node.allocate(tds(1, 1))});
    const Result<> refused = node.start(tds(1, 1));
    ASSERT_EQ(refused.code(), ENOSPC);
    EXPECT_THAT(refused.error().message.c_str(),
                AllOf(HasSubstr("(PD) left"), HasSubstr("shop/leaky/main")));

    leaky.reset();
    EXPECT_TRUE(fault_becomes(""));
    EXPECT_TRUE(come_to_be({}));
    ScriptedHolder(neighbour).does({"open", "write"});
}

TEST_F(Notices, WhoeverTakesTheStockInACrashIsNamedInEveryMessage) {
    ScriptedHolder greedy(pod("greedy", {tds(0, 1)}));
    const Environment neighbour = impatient(pod("neighbour", {tds(1, 4)}));
    greedy.does({"open"});
    node.agent().stop(SIGKILL);
    ASSERT_TRUE(eventually([&] { return sim.books(kNic).at("uctx") == baseline.at("uctx"); }));
    greedy.does({"steal-pages"});
    node.start_agent();
    list_owners();

    const std::string blame = "delete the pod of shop/greedy/main, which is over its quota";
    EXPECT_TRUE(fault_comes_to_say(blame));
    EXPECT_THAT(node.start(tds(1, 4)).error().message.c_str(), HasSubstr(blame));
    EXPECT_THAT(ScriptedHolder(neighbour).ask("open"), HasSubstr(blame));
    ASSERT_TRUE(come_to_be({"greedy over_use", "neighbour open_refused"}));
    const pb::Status status = node.status();
    EXPECT_TRUE(status.notices(0).evict());
    EXPECT_EQ(status.notices(0).device(), kNic);
    EXPECT_FALSE(status.notices(1).evict());
    EXPECT_EQ(status.notices(1).count(), 1U);
    EXPECT_THAT(sentence_of(status.notices(1).problem()), HasSubstr(blame));
}

TEST_F(Notices, OverUseEndsWhenThePageIsGivenBack) {
    ScriptedHolder greedy(pod("greedy", {tds(0, 1)}));
    greedy.does({"open", "steal-page"});
    ASSERT_TRUE(come_to_be({"greedy over_use"}));
    EXPECT_THAT(sentence_of(node.status().notices(0).problem()), HasSubstr("2 of 1 pages"));
    greedy.does({"destroy-page"});
    EXPECT_TRUE(come_to_be({}));
}

TEST_F(Notices, ASplitIsShownAndAWholeLeaseIsNot) {
    pod("whole", {tds(0, 2), {unit_id(kNic, pb::UNIT_KIND_VAR, 0)}});
    EXPECT_TRUE(come_to_be({}));
    pod("split", {tds(2, 2), {unit_id("0000:00:11.0", pb::UNIT_KIND_VAR, 0)}});
    ASSERT_TRUE(come_to_be({"split split_lease"}));
    EXPECT_THAT(node.status().notices(0).problem().cause(),
                AllOf(HasSubstr(kNic), HasSubstr("0000:00:11.0")));
}

TEST_F(Notices, TheStatusCountsWhatEachContainerHolds) {
    ScriptedHolder busy(pod("busy", {tds(0, 2)}));
    ScriptedHolder quiet(pod("quiet", {tds(2, 1)}));
    busy.does({"open", "start-traffic", "start-traffic", "register"});
    quiet.does({"open"});
    using Held = std::map<std::string, std::array<uint32_t, 5>>;
    Held held;
    EXPECT_TRUE(eventually([&] {
        const pb::Status status = node.status();
        for (const pb::LeaseStatus& lease : status.leases()) {
            held[lease.container().pod()] = {lease.qps(), lease.cqs(), lease.mrs(), lease.pds(),
                                             lease.devx_objects()};
        }
        // The library makes a buffer's key with DEVX.
        return held == Held{{"busy", {2, 2, 1, 1, 2}}, {"quiet", {0, 0, 0, 1, 0}}};
    })) << testing::PrintToString(held);
}

}  // namespace
}  // namespace verbshare::test
