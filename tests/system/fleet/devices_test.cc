// Which devices join which pool, and what happens when they change.
#include <sys/stat.h>

#include <fstream>

#include "tests/system/fleet/machine.h"

namespace verbshare::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

constexpr const char* kMixedNode = R"(devices:
- {address: "0000:17:00.0", linkType: infiniband, deviceID: "1021", numaNode: 1}
- {address: "0000:3b:00.0", linkType: ether, netdev: p0, vfs: 3,
   sfs: {count: 2, firstSfnum: 88, uars: 64, vars: 0}}
- {address: "0000:5e:00.0", linkType: ether, bond: bond0}
- {address: "0000:af:00.0", linkType: ether, vendor: "14e4", driver: bnxt_en}
)";
constexpr const char* kTwoNics = R"(devices: [{address: "0000:3b:00.0", count: 2}])";
constexpr const char* kFourTds = "pools: [{resourceName: p, threadDomains: 4, vars: 0}]";

std::string pool_that_selects(const std::string& selectors) {
    return "pools: [{resourceName: p, threadDomains: 2, vars: 0, selectors: {" + selectors + "}}]";
}

Lines pooled(const Machine& machine) {
    Lines addresses;
    const pb::Status status = machine.node.status();
    for (const pb::DeviceStatus& device : status.devices()) {
        if (!device.pool().empty()) addresses.push_back(device.address());
    }
    return addresses;
}

TEST(FleetDevices, ByDefaultEveryMlx5PfIsPooledAndOtherVendorsAreSkippedQuietly) {
    Machine machine(kMixedNode);
    EXPECT_THAT(pooled(machine), ElementsAre("0000:17:00.0", "0000:3b:00.0", "0000:5e:00.0"));
    EXPECT_EQ(machine.device("0000:17:00.0").link_type(), "infiniband");
    EXPECT_EQ(machine.device("0000:3b:00.0").link_type(), "ether");
    EXPECT_EQ(machine.device("0000:5e:00.0").name(), "mlx5_bond_0");

    EXPECT_EQ(machine.notes("0000:af:00.0"), "not an mlx5 device: its driver is bnxt_en");
    EXPECT_EQ(machine.sim.calls("0000:af:00.0").at("total"), 0);
    EXPECT_EQ(machine.sim.calls("0000:3b:00.2").at("total"), 0);
    EXPECT_THAT(machine.node.status().problems(), IsEmpty());
    EXPECT_THAT(machine.node.agent().output(), Not(HasSubstr("0000:af:00.0")));
}

TEST(FleetDevices, EveryKindOfFunctionCarriesData) {
    Machine machine(kMixedNode, pool_that_selects("functionTypes: [pf, vf, sf]"));
    const Lines addresses = pooled(machine);
    EXPECT_THAT(addresses, ElementsAre("0000:17:00.0", "0000:3b:00.0", "0000:3b:00.0-sf88",
                                       "0000:3b:00.0-sf89", "0000:3b:00.2", "0000:3b:00.3",
                                       "0000:3b:00.4", "0000:5e:00.0"));
    for (const std::string& address : addresses) {
        EXPECT_TRUE(machine.moves_data({address + "-td-0", address + "-td-1"})) << address;
    }
    EXPECT_EQ(machine.device("0000:3b:00.0-sf88").pages(), 56U) << "its slice, not the PF's BAR";
}

TEST(FleetDevices, EachSelectorPicksItsDevices) {
    Machine machine(kMixedNode);
    const std::vector<std::pair<std::string, Lines>> cases{
        {"deviceIDs: 1021", {"0000:17:00.0"}},
        {"linkTypes: ether", {"0000:3b:00.0", "0000:5e:00.0"}},
        {"ifNames: [bond0]", {"0000:5e:00.0"}},
        {"ifNames: [bond0, p0], pciAddresses: '3B:00.0'", {"0000:3b:00.0"}},
        {"vendors: 0x15B3, drivers: mlx5_core, functionTypes: sf, deviceIDs: 101b",
         {"0000:3b:00.0-sf88", "0000:3b:00.0-sf89"}},
        {"functionTypes: [vf, sf], pfNames: 'p0#1-2,89'",
         {"0000:3b:00.0-sf89", "0000:3b:00.3", "0000:3b:00.4"}},
        {"vendors: 14e4", {}},
    };
    for (const auto& [selectors, expected] : cases) {
        machine.restart_with(pool_that_selects(selectors));
        EXPECT_EQ(pooled(machine), expected) << selectors;
    }
}

TEST(FleetDevices, WhenASelectorMatchesNothingEachDeviceNamesTheKeyThatRejectedIt) {
    const Machine machine(kMixedNode, pool_that_selects("deviceIDs: 101b, ifNames: p9"));
    EXPECT_THAT(machine.offers(), IsEmpty());
    EXPECT_EQ(machine.notes("0000:17:00.0"),
              "pool p: deviceIDs is [101b], and the device has 1021");
    EXPECT_EQ(machine.notes("0000:3b:00.0"), "pool p: ifNames is [p9], and the device has p0");
    EXPECT_EQ(machine.notes("0000:3b:00.2"),
              "pool p: functionTypes is [pf], and the device has vf");
}

TEST(FleetDevices, ANumaNodeIsAHintAndMinusOneIsNone) {
    Machine machine("devices: [{numaNode: 1}, {numaNode: -1}]", kFourTds);
    EXPECT_EQ(machine.node.inventory().resources(0).offers(0).numa_node(), 1);
    EXPECT_EQ(machine.node.inventory().resources(0).offers(1).numa_node(), -1);
    machine.restart_with("pools: [{resourceName: p, numaHints: false}]");
    EXPECT_EQ(machine.node.inventory().resources(0).offers(0).numa_node(), -1);
}

TEST(FleetDevices, InExclusiveNetnsModeNothingIsOfferedOrOpened) {
    const Machine machine("{netnsMode: exclusive, devices: [{address: '0000:3b:00.0'}]}");
    EXPECT_THAT(machine.offers(), IsEmpty());
    EXPECT_EQ(machine.device("0000:3b:00.0").fault().reason(), "exclusive_netns");
    EXPECT_EQ(machine.sim.calls("0000:3b:00.0").at("total"), 0);
}

TEST(FleetDevices, ADeviceWithoutDevxIsNotOfferedAndItsNeighbourIs) {
    const Machine machine("devices: [{devx: false}, {}]", kFourTds);
    EXPECT_THAT(machine.offers(), ElementsAre("rdma/p-td 0000:00:11.0 4"));
    EXPECT_THAT(machine.device("0000:00:10.0").fault().message(), HasSubstr("UCTX_EN"));
}

TEST(FleetDevices, ANicIsOfferedWhenItsDriverComesAndUntilThenStatusSaysWhyNot) {
    Machine machine("devices: [{address: '0000:3b:00.0', bound: false}]", kFourTds);
    EXPECT_THAT(machine.offers(), IsEmpty());
    EXPECT_THAT(machine.node.status().problems(),
                ElementsAre(AllOf(HasSubstr("0000:3b:00.0 has no driver"), HasSubstr("modprobe"))));

    machine.sim.fault("0000:3b:00.0", "bind");
    EXPECT_TRUE(machine.comes_to_offer({"rdma/p-td 0000:3b:00.0 4"}));
    EXPECT_THAT(machine.node.status().problems(), IsEmpty());
    EXPECT_TRUE(machine.moves_data({"0000:3b:00.0-td-3"}));
}

TEST(FleetDevices, ANicThatReturnsUnderAnotherNumberAndNameKeepsItsIds) {
    Machine machine(kTwoNics, kFourTds);
    const Lines healthy = machine.offers();
    const Environment started_before = machine.node.new_container(2);

    machine.sim.fault("0000:3b:00.0", "unbind");
    EXPECT_TRUE(
        machine.comes_to_offer({"rdma/p-td 0000:3b:00.0 4, 4 absent", "rdma/p-td 0000:3c:00.0 4"}));
    EXPECT_TRUE(machine.moves_data({"0000:3c:00.0-td-0"}));

    machine.sim.fault("0000:3b:00.0", "bind", {"--name", "rocep59s0", "--uverbs", "7"});
    EXPECT_TRUE(machine.comes_to_offer(healthy));
    EXPECT_EQ(machine.node.inventory().resources(0).offers(0).node(), "uverbs7");
    const Outcome hello = run({program("verbshare-hello")}, started_before);
    EXPECT_EQ(hello.status, 0) << hello.output;
    EXPECT_THAT(hello.output, HasSubstr("rocep59s0: lease on 0000:3b:00.0"));
}

TEST(FleetDevices, TwoNicsThatSwapNamesAndNumbersAreNotConfused) {
    Machine machine(kTwoNics, kFourTds);
    const Lines healthy = machine.offers();
    machine.sim.fault("0000:3b:00.0", "unbind");
    machine.sim.fault("0000:3c:00.0", "fatal", {"--name", "mlx5_0", "--uverbs", "0"});
    machine.sim.fault("0000:3b:00.0", "bind", {"--name", "mlx5_1", "--uverbs", "1"});
    ASSERT_TRUE(eventually([&] {
        return machine.offers() == healthy && machine.device("0000:3b:00.0").node() == "uverbs1" &&
               machine.device("0000:3c:00.0").node() == "uverbs0" && machine.node.at_rest();
    })) << machine.node.status().DebugString();

    Process holder(holding_hello(), machine.node.new_container(1));
    ASSERT_TRUE(holder.says("holding")) << holder.output();
    EXPECT_GT(machine.sim.books("0000:3b:00.0").at("qp"),
              machine.sim.books("0000:3c:00.0").at("qp"));
}

TEST(FleetDevices, VfsAndSfsThatAppearLaterJoinTheirPool) {
    Machine machine(R"(devices: [{address: "0000:3b:00.0", vfs: {bound: false},
                                  sfs: {bound: false, firstSfnum: 5}}])",
                    pool_that_selects("functionTypes: [vf, sf]"));
    EXPECT_THAT(machine.offers(), IsEmpty());
    machine.sim.fault("0000:3b:00.2", "bind");
    EXPECT_TRUE(machine.comes_to_offer({"rdma/p-td 0000:3b:00.2 2"}));
    machine.sim.fault("mlx5_core.sf.2", "bind");
    EXPECT_TRUE(
        machine.comes_to_offer({"rdma/p-td 0000:3b:00.0-sf5 2", "rdma/p-td 0000:3b:00.2 2"}));
}

TEST(FleetDevices, APortThatGoesDownChangesHealthAndNotCapacity) {
    const Machine machine(kTwoNics, kFourTds);
    const Lines healthy = machine.offers();
    const Counts books = machine.sim.books("0000:3c:00.0");
    for (int flap = 0; flap < 3; ++flap) {
        machine.sim.fault("0000:3c:00.0", "port-down");
        EXPECT_TRUE(machine.comes_to_offer(
            {"rdma/p-td 0000:3b:00.0 4", "rdma/p-td 0000:3c:00.0 4, 4 port_down"}));
        EXPECT_EQ(machine.sim.books("0000:3c:00.0"), books);
        machine.sim.fault("0000:3c:00.0", "port-up");
        EXPECT_TRUE(machine.comes_to_offer(healthy));
    }
}

TEST(FleetDevices, APortThatIsDownFromTheStartIsUnhealthyUnlessThePoolAllowsIt) {
    Machine machine("devices: [{port: down}]", kFourTds);
    EXPECT_THAT(machine.offers(), ElementsAre("rdma/p-td 0000:00:10.0 4, 4 port_down"));
    machine.restart_with(
        "pools: [{resourceName: p, threadDomains: 4, vars: 0, requirePortActive: false}]");
    EXPECT_THAT(machine.offers(), ElementsAre("rdma/p-td 0000:00:10.0 4"));
}

TEST(FleetDevices, PerDeviceNamesStayWhileADeviceIsAway) {
    Machine machine(kTwoNics,
                    "pools: [{resourceName: p, threadDomains: 4, vars: 0, placement: perDevice}]");
    const Lines first_away{"rdma/p-0-td 0000:3b:00.0 4, 4 absent", "rdma/p-1-td 0000:3c:00.0 4"};
    machine.sim.fault("0000:3b:00.0", "unbind");
    EXPECT_TRUE(machine.comes_to_offer(first_away));
    machine.node.start_agent();
    EXPECT_EQ(machine.offers(), first_away);
}

TEST(FleetDevices, ANodeOf8NicsAnd256VfsIsServed) {
    Machine machine(
        R"(devices: [{address: "0000:10:00.0", count: 8, uars: 1024, linkType: ether,
                                  vfs: {count: 32, uars: 32, vars: 1}}])",
        "pools: [{resourceName: pf}, {resourceName: vf, selectors: {functionTypes: vf}}]");
    const pb::Status status = machine.node.status();
    EXPECT_EQ(status.pools(0).devices(), 8U);
    EXPECT_EQ(status.pools(1).devices(), 256U);
    EXPECT_EQ(status.units_size(), 2 * 264);
    for (const pb::UnitStatus& units : status.units()) {
        EXPECT_GT(units.units(), 0U) << units.device();
        EXPECT_EQ(units.free(), units.units()) << units.device();
    }
    EXPECT_TRUE(machine.node.at_rest());

    const std::string last = status.devices().rbegin()->address();
    EXPECT_TRUE(machine.moves_data({last + "-var-0"}));
    machine.sim.fault(last, "unbind");
    EXPECT_TRUE(eventually([&] { return machine.offers().back().ends_with("absent"); }));
    EXPECT_THAT(machine.offers(), testing::Contains(HasSubstr("absent")).Times(2));
}

TEST(FleetDevices, APoolWithRdmaCmIsUnhealthyUntilTheNodeHasIt) {
    Machine machine(R"(devices: [{address: "0000:3b:00.0"}])",
                    "pools: [{resourceName: p, threadDomains: 4, vars: 0, rdmaCM: true}]");
    EXPECT_TRUE(machine.comes_to_offer({"rdma/p-td 0000:3b:00.0 4, 4 no_rdma_cm"}));
    EXPECT_THAT(machine.device("0000:3b:00.0").fault().message(), HasSubstr("modprobe rdma_ucm"));

    std::ofstream(machine.sim.directory() / "dev/rdma_cm").close();
    EXPECT_TRUE(machine.comes_to_offer({"rdma/p-td 0000:3b:00.0 4"}));
}

TEST(FleetDevices, APortThatCannotBeReadHoldsUpNoOtherDevice) {
    Machine machine(kTwoNics, kFourTds);
    machine.node.agent().stop();
    // Opening a FIFO blocks, as a read does while the firmware hangs.
    const Path state = machine.sim.sysfs() / "class/infiniband/mlx5_0/ports/1/state";
    std::filesystem::remove(state);
    ASSERT_EQ(mkfifo(state.c_str(), 0600), 0);
    machine.node.start_agent();
    EXPECT_EQ(machine.device("0000:3b:00.0").fault().reason(), "firmware_hung");
    EXPECT_TRUE(machine.moves_data({machine.node.status().devices(1).address() + "-td-0"}));
    std::filesystem::remove(state);
}

}  // namespace
}  // namespace verbshare::test
