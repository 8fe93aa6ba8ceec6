// One of two devices fails under containers.

#include "proto/unit.h"
#include "tests/system/agent/simulated_node.h"

namespace verbshare::test {
namespace {

class DeviceFault : public SimulatedNode {
protected:
    DeviceFault() : SimulatedNode({"--devices", "2"}) {}

    Environment container_on_other_nic(uint32_t index) {
        const std::vector<std::string> unit{unit_id("0000:00:11.0", pb::UNIT_KIND_TD, index)};
        const Path grant = node.allocate(unit);
        must(node.start(unit));
        return node.container({grant});
    }
};

TEST_F(DeviceFault, ACrashEndsItsLeasesAndNoOthers) {
    const Environment container = node.new_container(2, 1);
    const Environment waiting = node.new_container(1);
    ScriptedHolder victim(container);
    ScriptedHolder bystander(container_on_other_nic(0));
    victim.does({"open", "write"});
    bystander.does({"open", "start-traffic"});

    sim.fault(kNic, "fatal");
    EXPECT_THAT(victim.ask("check"), StartsWith("error EIO"));
    EXPECT_TRUE(
        eventually([&] { return node.status().devices(0).resets() == 1 && fault().empty(); }));
    ScriptedHolder(container).does({"open", "write"});
    ScriptedHolder(waiting).does({"open", "write"});
    EXPECT_TRUE(bystander.traffic_goes_on());
    EXPECT_EQ(node.status().devices(1).resets(), 0);
}

TEST_F(DeviceFault, WhileUnboundAStartSaysWhyAndAfterwardsTheSameUnitsWork) {
    const std::vector<std::string> units = tds(0, 8);
    const Environment container = node.new_container(8);
    sim.fault(kNic, "unbind");
    ASSERT_TRUE(fault_becomes("absent"));
    EXPECT_EQ(node.inventory().resources(0).offers(0).unhealthy_size(), 8);
    const Result<> refused = node.start(units);
    ASSERT_FALSE(refused);
    EXPECT_THAT(refused.error().message.c_str(), HasSubstr("bind it to mlx5_core"));
    EXPECT_THAT(ScriptedHolder(container).ask("open"), StartsWith("error EIO"));

    sim.fault(kNic, "bind", {"--name", "mlx5_7", "--uverbs", "7"});
    ASSERT_TRUE(fault_becomes(""));
    EXPECT_EQ(tds(0, 8), units);
    EXPECT_EQ(node.inventory().resources(0).offers(0).node(), "uverbs7");
    must(node.start(units));
    ScriptedHolder(container).does({"open", "write"});
}

TEST_F(DeviceFault, APortFlapKeepsLeases) {
    ScriptedHolder holder(node.new_container(1));
    holder.does({"open"});
    const std::string lease = node.status().leases(0).id();
    for (int flap = 0; flap < 5; ++flap) {
        sim.fault(kNic, "port-down");
        ASSERT_TRUE(fault_becomes("port_down"));
        sim.fault(kNic, "port-up");
        ASSERT_TRUE(fault_becomes(""));
    }
    EXPECT_EQ(node.status().leases(0).id(), lease);
    holder.does({"check", "write"});
}

TEST_F(DeviceFault, AHungCommandHoldsUpNoOtherDevice) {
    const Environment container = node.container({node.allocate(tds(0, 2))});
    sim.fault(kNic, "hang");
    ScriptedHolder stuck(container);
    stuck.tell("open");
    ASSERT_TRUE(eventually([&] { return sim.calls(kNic)["stalled"] > 0; }));

    ScriptedHolder(container_on_other_nic(0)).does({"open", "write"});
    EXPECT_THAT(stuck.hear(), AllOf(StartsWith("error EIO"), HasSubstr("does not answer")));
    ASSERT_TRUE(fault_becomes("firmware_hung"));
    EXPECT_FALSE(node.status().devices(1).has_fault());

    sim.fault(kNic, "unhang");
    ASSERT_TRUE(fault_becomes(""));
    stuck.does({"open", "write"});
}

TEST_F(DeviceFault, EachFailingCallOfAStartLeaksNothingAndTheRetryWorks) {
    const std::vector<std::string> var = node.units(pb::UNIT_KIND_VAR, 0, 1);
    const Environment container = node.container({node.allocate(tds(0, 2)), node.allocate(var)});
    int nth = 1;
    for (bool failed = true; failed; ++nth) {
        SCOPED_TRACE(nth);
        sim.fail(kNic, "any", nth, EINVAL);
        std::ignore = node.start(tds(0, 2), var);
        failed = !sim.cancel_failure(kNic);
        ASSERT_TRUE(eventually([&] { return !!node.start(tds(0, 2), var); }));
        EXPECT_EQ(ScriptedHolder(container).does({"open"}).ask("count-tds"), "6");
        ASSERT_TRUE(eventually([&] { return node.at_rest() && sim.books(kNic) == baseline; }));
    }
    EXPECT_GT(nth, 10);
}

}  // namespace
}  // namespace verbshare::test
