// A container's life, from Allocate to drain.

#include "tests/support/raw_client.h"
#include "tests/system/agent/simulated_node.h"

namespace verbshare::test {
namespace {

using namespace std::string_literals;
using Life = SimulatedNode;

TEST_F(Life, StartMovesPagesFromTheStockAndTakesNoMore) {
    const Environment container = node.new_container(3, 1);
    const pb::Status status = node.status();
    ASSERT_EQ(status.leases_size(), 1);
    EXPECT_EQ(status.leases(0).state(), "ready");
    EXPECT_EQ(status.leases(0).page_quota(), 4);
    EXPECT_EQ(sim.books(kNic)["uar"], baseline["uar"]);
    EXPECT_EQ(sim.books(kNic)["var"], baseline["var"]);
    EXPECT_EQ(sim.books(kNic)["privileged_uctx"], 0);

    const int64_t allocated = sim.commands(kNic)["ALLOC_UAR"];
    ScriptedHolder holder(container);
    EXPECT_EQ(holder.does({"open", "write"}).ask("count-tds"), "8");
    EXPECT_EQ(sim.commands(kNic)["ALLOC_UAR"], allocated);
}

TEST_F(Life, OpenDoesTheWorkOfASkippedStartAndJoinsTheGrants) {
    const Path td = node.allocate(tds(0, 2));
    const Path var = node.allocate(node.units(pb::UNIT_KIND_VAR, 0, 1));
    must(node.start(tds(0, 2)));
    must(node.start(node.units(pb::UNIT_KIND_VAR, 0, 1)));
    EXPECT_EQ(node.status().leases_size(), 2);

    ScriptedHolder joined(node.container({td, var}));
    EXPECT_EQ(joined.does({"open"}).ask("count-tds"), "6");
    ScriptedHolder never_started(node.container({node.allocate(tds(2, 1))}));
    EXPECT_EQ(never_started.does({"open"}).ask("count-tds"), "2");
    EXPECT_TRUE(eventually([&] { return node.status().leases_size() == 2; }));
}

TEST_F(Life, ALeaseLastsUntilItsLastHolderGoesAndTheNextIsFresh) {
    const Environment container = node.new_container(2);
    ScriptedHolder first(container);
    ScriptedHolder second(container);
    first.does({"open", "leave-objects"});
    second.does({"open"});
    first.process().stop();
    EXPECT_EQ(second.ask("count-pds"), "2");
    second.does({"write", "close", "open"});
    EXPECT_EQ(second.ask("count-pds"), "1");
}

TEST_F(Life, TheNextOwnerWaitsForTheOldHolderAndGetsAnotherContext) {
    ScriptedHolder old_pod(node.new_container(2));
    old_pod.does({"open", "leave-objects", "keep-fd"});

    const Environment next = node.container({node.allocate(tds(1, 2))});
    const Result<> early = node.start(tds(1, 2), {}, 50);
    ASSERT_EQ(early.code(), EBUSY);
    EXPECT_THAT(early.error().message.c_str(), HasSubstr("another container still holds"));
    old_pod.does({"write"});

    ScriptedHolder new_pod(next);
    new_pod.tell("open");
    old_pod.does({"close"});
    EXPECT_EQ(new_pod.hear(), "ok");
    EXPECT_EQ(new_pod.ask("count-pds"), "1");
    EXPECT_THAT(old_pod.ask("open"), HasSubstr("recreate the pod"));
    new_pod.does({"write"});
}

TEST_F(Life, AnOpenThatWaitsNeverTakesUnitsFromAGrantMadeMeanwhile) {
    ScriptedHolder first(node.new_container(1));
    first.does({"open"});
    const Path middle = node.allocate(tds(0, 1));
    const RawClient waiting(middle);
    waiting.send_open();
    // A refusal on a second connection shows that the agent has read the first.
    const RawClient probe(middle);
    probe.send({.grant_count = 1}, {probe.record()});
    ASSERT_EQ(probe.receive().code(), EBUSY);

    const Environment last = node.container({node.allocate(tds(0, 1))});
    node.status();
    first.does({"close"});
    EXPECT_FALSE(waiting.receive());
    ScriptedHolder(last).does({"open", "write"});
}

TEST_F(Life, AnInitContainersUnitsServeTwoLaterContainers) {
    const Environment init = node.container({node.allocate(tds(0, 2))});
    const Environment left = node.container({node.allocate(tds(0, 1))});
    const Environment right = node.container({node.allocate(tds(1, 1))});
    EXPECT_EQ(node.status().units(0).granted(), 2);

    must(node.start(tds(0, 2)));
    EXPECT_EQ(ScriptedHolder(init).does({"open"}).ask("count-tds"), "4");
    must(node.start(tds(0, 1)));
    must(node.start(tds(1, 1)));
    ScriptedHolder first(left);
    ScriptedHolder second(right);
    EXPECT_EQ(first.does({"open"}).ask("count-tds"), "2");
    EXPECT_EQ(second.does({"open"}).ask("count-tds"), "2");
    EXPECT_NE(first.ask("pd-number"), second.ask("pd-number"));
}

TEST_F(Life, AStartOfNoKnownGrantIsRefusedAndHarmsNone) {
    const Environment container = node.new_container(1);
    pb::Request request;
    request.mutable_start();
    EXPECT_THAT(node.call(request).error().message.c_str(), HasSubstr("plugin of that release"));
    for (const std::string& name :
         {""s, ".."s, "../runs"s, "a\nforged"s, std::string(100000, 'a')}) {
        request.mutable_start()->clear_grants();
        request.mutable_start()->add_grants(name);
        EXPECT_EQ(node.call(request).code(), ENOENT);
    }
    ScriptedHolder(container).does({"open", "write"});
}

TEST_F(Life, AskingForTheStatusChangesNothing) {
    node.new_container(2);
    ASSERT_TRUE(eventually([&] { return node.status().leases_size() == 1; }));
    const Counts calls = sim.calls(kNic);
    for (int count = 0; count < 50; ++count) {
        node.status();
    }
    EXPECT_EQ(sim.calls(kNic), calls);
    ScriptedHolder(node.container({node.allocate(tds(0, 2))})).does({"open"});
}

TEST_F(Life, TheAuditAndTheDrainNeedNobodyToAsk) {
    ScriptedHolder holder(node.new_container(1));
    holder.does({"open", "steal-page"});
    EXPECT_TRUE(node.agent().says("over-use"));
    holder.process().stop();
    EXPECT_TRUE(node.agent().says("lease ended"));
}

TEST_F(Life, ARunThatFailsHasGivenItsUnitsBackWhenItIsTold) {
    sim.fail(kNic, "open", 1, EINVAL);
    const Command command{program("verbsharectl"),
                          "run",
                          "--state-dir",
                          node.state().root,
                          "--td",
                          "8",
                          "--",
                          "true"};
    EXPECT_EQ(run(command, sim.environment()).status, 1);
    EXPECT_EQ(node.status().units(0).free(), 8);
    EXPECT_THAT(list_directory(node.state().runs()), testing::IsEmpty());
    EXPECT_EQ(run(command, sim.environment()).status, 0);
}

TEST_F(Life, ARunsNameIsNeverAPath) {
    for (const char* name : {"", ".", "..", "../grants", "a/b", "/"}) {
        pb::Request request;
        request.mutable_run()->set_name(name);
        request.mutable_run()->set_td_units(1);
        EXPECT_EQ(node.call(request).code(), EINVAL) << name;
        request.mutable_end_run()->set_name(name);
        std::ignore = node.call(request);
    }
    EXPECT_TRUE(list_directory(node.state().grants()).empty());
    ScriptedHolder(node.new_container(1)).does({"open"});
}

TEST_F(Life, ASecondAgentIsRefusedAndTheFirstGoesOn) {
    const Outcome second =
        run({program("verbshare-agent"), "--state-dir", node.state().root}, sim.environment());
    EXPECT_EQ(second.status, 1);
    EXPECT_THAT(second.output, AllOf(HasSubstr("another agent"), HasSubstr("--state-dir")));
    ScriptedHolder(node.new_container(1)).does({"open", "write"});
}

TEST_F(Life, TheAgentHasNoCapabilities) {
    const Path tasks = Path("/proc") / std::to_string(node.agent().pid()) / "task";
    const std::string status =
        must(read_file(tasks / std::to_string(node.agent().pid()) / "status", 1 << 16));
    for (const std::string set : {"CapInh", "CapPrm", "CapEff", "CapAmb"}) {
        EXPECT_THAT(status, HasSubstr(set + ":\t0000000000000000"));
    }
    EXPECT_THAT(status, HasSubstr("NoNewPrivs:\t1"));
}

}  // namespace
}  // namespace verbshare::test
