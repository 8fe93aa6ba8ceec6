// Which devices join which pool, and what happens when they change.
#include <sys/stat.h>

#include <fstream>

#include "tests/support/node.h"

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
constexpr const char* kBridgeAndNic =
    R"(devices: [{address: "0000:05:00.0", vpd: "MLX:SMDL=SW_MNG"}, {address: "0000:3b:00.0"}])";
constexpr const char* kAllTds = "pools: [{resourceName: p, threadDomains: 9000}]";
constexpr const char* kFourTds = "pools: [{resourceName: p, threadDomains: 4, vars: 0}]";

std::string pool_that_selects(const std::string& selectors) {
    return "pools: [{resourceName: p, threadDomains: 2, vars: 0, selectors: {" + selectors + "}}]";
}

Lines pooled(const Node& node) {
    Lines addresses;
    const pb::Status status = node.status();
    for (const pb::DeviceStatus& device : status.devices()) {
        if (!device.pool().empty()) addresses.push_back(device.address());
    }
    return addresses;
}

TEST(FleetDevices, ByDefaultEveryMlx5PfIsPooledAndOtherVendorsAreSkippedQuietly) {
    Node node({.topology = kMixedNode});
    EXPECT_THAT(pooled(node), ElementsAre("0000:17:00.0", "0000:3b:00.0", "0000:5e:00.0"));
    EXPECT_EQ(node.device("0000:17:00.0").link_type(), "infiniband");
    EXPECT_EQ(node.device("0000:3b:00.0").link_type(), "ether");
    EXPECT_EQ(node.device("0000:5e:00.0").name(), "mlx5_bond_0");

    EXPECT_EQ(node.notes("0000:af:00.0"), "not an mlx5 device: its driver is bnxt_en");
    EXPECT_EQ(node.sim().calls("0000:af:00.0").at("total"), 0);
    EXPECT_EQ(node.sim().calls("0000:3b:00.2").at("total"), 0);
    EXPECT_THAT(node.problems(), IsEmpty());
    EXPECT_THAT(node.agent().output(), Not(HasSubstr("0000:af:00.0")));
}

TEST(FleetDevices, EveryKindOfFunctionCarriesData) {
    Node node({.topology = kMixedNode, .config = pool_that_selects("functionTypes: [pf, vf, sf]")});
    const Lines addresses = pooled(node);
    EXPECT_THAT(addresses, ElementsAre("0000:17:00.0", "0000:3b:00.0", "0000:3b:00.0-sf88",
                                       "0000:3b:00.0-sf89", "0000:3b:00.2", "0000:3b:00.3",
                                       "0000:3b:00.4", "0000:5e:00.0"));
    for (const std::string& address : addresses) {
        EXPECT_TRUE(node.moves_data({address + "-td-0", address + "-td-1"})) << address;
    }
    EXPECT_EQ(node.device("0000:3b:00.0-sf88").pages(), 56U) << "its slice, not the PF's BAR";
}

TEST(FleetDevices, EachSelectorPicksItsDevices) {
    Node node({.topology = kMixedNode});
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
        node.restart_with(pool_that_selects(selectors));
        EXPECT_EQ(pooled(node), expected) << selectors;
    }
}

TEST(FleetDevices, WhenASelectorMatchesNothingEachDeviceNamesTheKeyThatRejectedIt) {
    const Node node(
        {.topology = kMixedNode, .config = pool_that_selects("deviceIDs: 101b, ifNames: p9")});
    EXPECT_THAT(node.offers(), IsEmpty());
    EXPECT_EQ(node.notes("0000:17:00.0"), "pool p: deviceIDs is [101b], and the device has 1021");
    EXPECT_EQ(node.notes("0000:3b:00.0"), "pool p: ifNames is [p9], and the device has p0");
    EXPECT_EQ(node.notes("0000:3b:00.2"), "pool p: functionTypes is [pf], and the device has vf");
}

TEST(FleetDevices, ANumaNodeIsAHintAndMinusOneIsNone) {
    Node node({.topology = "devices: [{numaNode: 1}, {numaNode: -1}]", .config = kFourTds});
    EXPECT_EQ(node.inventory().resources(0).offers(0).numa_node(), 1);
    EXPECT_EQ(node.inventory().resources(0).offers(1).numa_node(), -1);
    node.restart_with("pools: [{resourceName: p, numaHints: false}]");
    EXPECT_EQ(node.inventory().resources(0).offers(0).numa_node(), -1);
}

TEST(FleetDevices, InExclusiveNetnsModeNothingIsOfferedOrOpened) {
    const Node node({.topology = "{netnsMode: exclusive, devices: [{address: '0000:3b:00.0'}]}"});
    EXPECT_THAT(node.offers(), IsEmpty());
    EXPECT_EQ(node.device("0000:3b:00.0").fault().reason(), "exclusive_netns");
    EXPECT_EQ(node.sim().calls("0000:3b:00.0").at("total"), 0);
}

TEST(FleetDevices, ADeviceWithoutDevxIsNotOfferedAndItsNeighbourIs) {
    const Node node({.topology = "devices: [{devx: false}, {}]", .config = kFourTds});
    EXPECT_THAT(node.offers(), ElementsAre("rdma/p-td 0000:00:11.0 4"));
    EXPECT_THAT(node.device("0000:00:10.0").fault().message(), HasSubstr("UCTX_EN"));
}

TEST(FleetDevices, ANicIsOfferedWhenItsDriverComesAndUntilThenStatusSaysWhyNot) {
    Node node(
        {.topology = "devices: [{address: '0000:3b:00.0', bound: false}]", .config = kFourTds});
    EXPECT_THAT(node.offers(), IsEmpty());
    EXPECT_THAT(node.problems(),
                ElementsAre(AllOf(HasSubstr("0000:3b:00.0 has no driver"), HasSubstr("modprobe"))));

    node.sim().fault("0000:3b:00.0", "bind");
    EXPECT_TRUE(node.comes_to_offer({"rdma/p-td 0000:3b:00.0 4"}));
    EXPECT_THAT(node.problems(), IsEmpty());
    EXPECT_TRUE(node.moves_data({"0000:3b:00.0-td-3"}));
}

TEST(FleetDevices, ANicThatReturnsUnderAnotherNumberAndNameKeepsItsIds) {
    Node node({.topology = kTwoNics, .config = kFourTds});
    const Lines healthy = node.offers();
    const Environment started_before = node.new_container(2);

    node.sim().fault("0000:3b:00.0", "unbind");
    EXPECT_TRUE(
        node.comes_to_offer({"rdma/p-td 0000:3b:00.0 4, 4 absent", "rdma/p-td 0000:3c:00.0 4"}));
    EXPECT_TRUE(node.moves_data({"0000:3c:00.0-td-0"}));

    node.sim().fault("0000:3b:00.0", "bind", {"--name", "rocep59s0", "--uverbs", "7"});
    EXPECT_TRUE(node.comes_to_offer(healthy));
    EXPECT_EQ(node.inventory().resources(0).offers(0).node(), "uverbs7");
    const Outcome hello = run({program("verbshare-hello")}, started_before);
    EXPECT_EQ(hello.status, 0) << hello.output;
    EXPECT_THAT(hello.output, HasSubstr("rocep59s0: lease on 0000:3b:00.0"));
}

TEST(FleetDevices, TwoNicsThatSwapNamesAndNumbersAreNotConfused) {
    Node node({.topology = kTwoNics, .config = kFourTds});
    const Lines healthy = node.offers();
    node.sim().fault("0000:3b:00.0", "unbind");
    node.sim().fault("0000:3c:00.0", "fatal", {"--name", "mlx5_0", "--uverbs", "0"});
    node.sim().fault("0000:3b:00.0", "bind", {"--name", "mlx5_1", "--uverbs", "1"});
    ASSERT_TRUE(eventually([&] {
        return node.offers() == healthy && node.device("0000:3b:00.0").node() == "uverbs1" &&
               node.device("0000:3c:00.0").node() == "uverbs0" && node.at_rest();
    })) << node.status().DebugString();

    Process holder(holding_hello(), node.new_container(1));
    ASSERT_TRUE(holder.says("holding")) << holder.output();
    EXPECT_GT(node.sim().books("0000:3b:00.0").at("qp"), node.sim().books("0000:3c:00.0").at("qp"));
}

TEST(FleetDevices, VfsAndSfsThatAppearLaterJoinTheirPool) {
    Node node({.topology = R"(devices: [{address: "0000:3b:00.0", vfs: {bound: false},
                                  sfs: {bound: false, firstSfnum: 5}}])",
               .config = pool_that_selects("functionTypes: [vf, sf]")});
    EXPECT_THAT(node.offers(), IsEmpty());
    node.sim().fault("0000:3b:00.2", "bind");
    EXPECT_TRUE(node.comes_to_offer({"rdma/p-td 0000:3b:00.2 2"}));
    node.sim().fault("mlx5_core.sf.2", "bind");
    EXPECT_TRUE(node.comes_to_offer({"rdma/p-td 0000:3b:00.0-sf5 2", "rdma/p-td 0000:3b:00.2 2"}));
}

TEST(FleetDevices, APortThatGoesDownChangesHealthAndNotCapacity) {
    const Node node({.topology = kTwoNics, .config = kFourTds});
    const Lines healthy = node.offers();
    const Counts books = node.sim().books("0000:3c:00.0");
    for (int flap = 0; flap < 3; ++flap) {
        node.sim().fault("0000:3c:00.0", "port-down");
        EXPECT_TRUE(node.comes_to_offer(
            {"rdma/p-td 0000:3b:00.0 4", "rdma/p-td 0000:3c:00.0 4, 4 port_down"}));
        EXPECT_EQ(node.sim().books("0000:3c:00.0"), books);
        node.sim().fault("0000:3c:00.0", "port-up");
        EXPECT_TRUE(node.comes_to_offer(healthy));
    }
}

TEST(FleetDevices, APortThatIsDownFromTheStartIsUnhealthyUnlessThePoolAllowsIt) {
    Node node({.topology = "devices: [{port: down}]", .config = kFourTds});
    EXPECT_THAT(node.offers(), ElementsAre("rdma/p-td 0000:00:10.0 4, 4 port_down"));
    node.restart_with(
        "pools: [{resourceName: p, threadDomains: 4, vars: 0, requirePortActive: false}]");
    EXPECT_THAT(node.offers(), ElementsAre("rdma/p-td 0000:00:10.0 4"));
}

TEST(FleetDevices, ADeviceWithSeveralPortsIsHealthyWhileAnyIsActive) {
    Node node({.topology = "devices: [{port: [down, up, up]}]", .config = kFourTds});
    const Lines healthy{"rdma/p-td 0000:00:10.0 4"};
    EXPECT_EQ(node.offers(), healthy);
    EXPECT_TRUE(node.moves_data({"0000:00:10.0-td-0"}));

    node.sim().fault("mlx5_0", "port-down", {"--port", "2"});
    EXPECT_TRUE(node.moves_data({"0000:00:10.0-td-1"}));
    EXPECT_TRUE(node.device("0000:00:10.0").port_active());
    node.sim().fault("mlx5_0", "port-down", {"--port", "3"});
    EXPECT_TRUE(node.comes_to_offer({"rdma/p-td 0000:00:10.0 4, 4 port_down"}));
    EXPECT_THAT(node.device("0000:00:10.0").fault().message(), HasSubstr("none of its ports"));
    node.sim().fault("mlx5_0", "port-up", {"--port", "2"});
    EXPECT_TRUE(node.comes_to_offer(healthy));
}

TEST(FleetDevices, AnNvswitchBridgeIsLeftOutAndAPodThatHasOneKeepsIt) {
    Node node({.topology = kBridgeAndNic, .config = pool_that_selects("pciAddresses: '05:00.0'")});
    EXPECT_THAT(node.offers(), ElementsAre("rdma/p-td 0000:05:00.0 2"));
    const Environment container = node.new_container(1);
    Process holder(holding_hello(), container);
    ASSERT_TRUE(holder.says("holding")) << holder.output();

    node.restart_with(kFourTds);
    EXPECT_THAT(node.offers(), ElementsAre("rdma/p-td 0000:3b:00.0 4"));
    EXPECT_THAT(node.notes("0000:05:00.0"),
                AllOf(HasSubstr("NVSwitch"), HasSubstr("pciAddresses")));
    EXPECT_EQ(holder.stop(SIGTERM), 0) << holder.output();
    const Outcome restarted = run({program("verbshare-hello")}, container);
    EXPECT_EQ(restarted.status, 0) << restarted.output;
}

TEST(FleetDevices, ABridgeThatIsLeftOutRenumbersNoNicEvenWhileItIsAway) {
    const Node node(
        {.topology = kBridgeAndNic,
         .config = "pools: [{resourceName: p, threadDomains: 4, vars: 0, placement: perDevice}]"});
    EXPECT_THAT(node.offers(), ElementsAre("rdma/p-1-td 0000:3b:00.0 4"));
    node.sim().fault("0000:05:00.0", "unbind");
    ASSERT_TRUE(eventually([&] { return node.status().devices_size() == 1; }));
    node.sim().fault("0000:3b:00.0", "port-down");
    EXPECT_TRUE(node.comes_to_offer({"rdma/p-1-td 0000:3b:00.0 4, 4 port_down"}));
}

TEST(FleetDevices, APoolOfTwoFabricsIsWarnedOfUntilLinkTypesPartsThem) {
    Node node({.topology = kMixedNode, .config = kFourTds});
    EXPECT_THAT(node.status().pools(0).warnings().at(0).fix(), HasSubstr("linkTypes"));
    EXPECT_THAT(node.agent().output(), HasSubstr("pool p mixes InfiniBand (0000:17:00.0)"));
    node.restart_with(pool_that_selects("linkTypes: ether"));
    EXPECT_THAT(node.status().pools(0).warnings(), IsEmpty());
}

TEST(FleetDevices, ARefusedQueryForVarsCostsOnlyTheVars) {
    Node node({.topology = "devices: [{varCapabilities: refused}]", .config = kAllTds});
    EXPECT_THAT(node.offers(), ElementsAre("rdma/p-td 0000:00:10.0 93"));
    EXPECT_THAT(node.notes("0000:00:10.0"), HasSubstr("no VAR units: the firmware refused"));
    EXPECT_TRUE(node.moves_data({"0000:00:10.0-td-92"}));
}

TEST(FleetDevices, AWholeDeviceIsBackedWhereItsFirmwareKeeps128Pages) {
    for (const auto& [blueflame, offer] :
         {std::pair{"true", "rdma/p-td 0000:00:10.0 63"}, {"false", "rdma/p-var 0000:00:10.0 1"}}) {
        const Node node({.topology = std::string("devices: [{firmwarePages: 128, vars: 1, ") +
                                     "blueflame: " + blueflame + "}]",
                         .config = kAllTds});
        EXPECT_THAT(node.offers(), testing::Contains(offer));
        EXPECT_EQ(node.device("0000:00:10.0").pages(), 256U - 128 - 2);
        EXPECT_TRUE(node.at_rest());
    }
}

TEST(FleetDevices, APoolKeepsItsUnitsWhenARestartFindsTheLowestPagesTaken) {
    Node node({.nics = {"--vars", "0"}, .config = "pools: [{resourceName: p, vars: 0}]"});
    const Lines before = node.offers();
    node.agent().stop();
    const Node neighbour(node.environment(), "pools: [{resourceName: n, threadDomains: 50}]");
    node.start_agent();
    EXPECT_EQ(node.offers(), before);
}

TEST(FleetDevices, APoolWhoseStockIsShortKeepsItsUnitsThroughRestarts) {
    Node node({.nics = {"--vars", "0"},
               .config = "pools: [{resourceName: p, threadDomains: 100, vars: 0}]"});
    node.agent().stop();
    const Node neighbour(node.environment(), "pools: [{resourceName: n, threadDomains: 50}]");
    for (int start = 0; start < 2; ++start) {
        node.start_agent();
        const pb::Offer offer = node.inventory().resources(0).offers(0);
        EXPECT_EQ(offer.units(), 100U);
        EXPECT_EQ(offer.fault().reason(), "stock_short");
    }
}

TEST(FleetDevices, TheNodesLabelsOutlastAResetAndARestartDuringIt) {
    Node node(Node::Off{});
    node.start_simulator({.topology = R"(devices:
- {address: "0000:05:00.0", deviceID: "1021", vpd: "MLX:SMDL=SW_MNG"}
- {address: "0000:17:00.0", deviceID: "101d", linkType: ether}
- {address: "0000:3b:00.0", deviceID: "101d"})"});
    node.set_config(kFourTds);
    const Path directory = node.scratch() / "features.d";
    std::filesystem::create_directory(directory);
    const auto labels = [&] {
        const std::string text = must(read_file(directory / "verbshare", 4096));
        return text.substr(text.find('\n') + 1);
    };
    const std::string expected =
        "feature.node.kubernetes.io/verbshare.nics=2\n"
        "feature.node.kubernetes.io/verbshare.link-type=mixed\n"
        "feature.node.kubernetes.io/verbshare.model=ConnectX-6-Dx\n";
    node.start_agent({"--node-features-dir", directory});
    EXPECT_EQ(labels(), expected);
    EXPECT_EQ(node.device("0000:17:00.0").model(), "ConnectX-6 Dx");

    node.sim().fault("0000:17:00.0", "unbind");
    EXPECT_TRUE(
        node.comes_to_offer({"rdma/p-td 0000:17:00.0 4, 4 absent", "rdma/p-td 0000:3b:00.0 4"}));
    EXPECT_EQ(labels(), expected);
    node.agent().stop();
    EXPECT_EQ(labels(), expected);
    node.start_agent({"--node-features-dir", directory});
    EXPECT_EQ(labels(), expected);
}

TEST(FleetDevices, PerDeviceNamesStayWhileADeviceIsAway) {
    Node node(
        {.topology = kTwoNics,
         .config = "pools: [{resourceName: p, threadDomains: 4, vars: 0, placement: perDevice}]"});
    const Lines first_away{"rdma/p-0-td 0000:3b:00.0 4, 4 absent", "rdma/p-1-td 0000:3c:00.0 4"};
    node.sim().fault("0000:3b:00.0", "unbind");
    EXPECT_TRUE(node.comes_to_offer(first_away));
    node.start_agent();
    EXPECT_EQ(node.offers(), first_away);
}

TEST(FleetDevices, ANodeOf8NicsAnd256VfsIsServed) {
    Node node(
        {.topology = R"(devices: [{address: "0000:10:00.0", count: 8, uars: 1024, linkType: ether,
                                  vfs: {count: 32, uars: 32, vars: 1}}])",
         .config =
             "pools: [{resourceName: pf}, {resourceName: vf, selectors: {functionTypes: vf}}]"});
    const pb::Status status = node.status();
    EXPECT_EQ(status.pools(0).devices(), 8U);
    EXPECT_EQ(status.pools(1).devices(), 256U);
    EXPECT_EQ(status.units_size(), 2 * 264);
    for (const pb::UnitStatus& units : status.units()) {
        EXPECT_GT(units.units(), 0U) << units.device();
        EXPECT_EQ(units.free(), units.units()) << units.device();
    }
    EXPECT_TRUE(node.at_rest());

    const std::string last = status.devices().rbegin()->address();
    EXPECT_TRUE(node.moves_data({last + "-var-0"}));
    node.sim().fault(last, "unbind");
    EXPECT_TRUE(eventually([&] { return node.offers().back().ends_with("absent"); }));
    EXPECT_THAT(node.offers(), testing::Contains(HasSubstr("absent")).Times(2));
}

TEST(FleetDevices, APoolWithRdmaCmIsUnhealthyUntilTheNodeHasIt) {
    Node node({.topology = R"(devices: [{address: "0000:3b:00.0"}])",
               .config = "pools: [{resourceName: p, threadDomains: 4, vars: 0, rdmaCM: true}]"});
    EXPECT_TRUE(node.comes_to_offer({"rdma/p-td 0000:3b:00.0 4, 4 no_rdma_cm"}));
    EXPECT_THAT(node.device("0000:3b:00.0").fault().message(), HasSubstr("modprobe rdma_ucm"));

    std::ofstream(node.sim().directory() / "dev/rdma_cm").close();
    EXPECT_TRUE(node.comes_to_offer({"rdma/p-td 0000:3b:00.0 4"}));
}

TEST(FleetDevices, APortThatCannotBeReadHoldsUpNoOtherDevice) {
    Node node({.topology = kTwoNics, .config = kFourTds});
    node.agent().stop();
    // Opening a FIFO blocks, as a read does while the firmware hangs.
    const Path state = node.sim().sysfs() / "class/infiniband/mlx5_0/ports/1/state";
    std::filesystem::remove(state);
    ASSERT_EQ(mkfifo(state.c_str(), 0600), 0);
    node.start_agent();
    EXPECT_EQ(node.device("0000:3b:00.0").fault().reason(), "firmware_hung");
    EXPECT_TRUE(node.moves_data({node.status().devices(1).address() + "-td-0"}));
    std::filesystem::remove(state);
}

}  // namespace
}  // namespace verbshare::test
