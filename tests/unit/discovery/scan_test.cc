#include "agent/discovery/scan.h"

#include <random>
#include <set>

#include "agent/discovery/selection.h"
#include "tests/support/checks.h"
#include "tests/support/temp_dir.h"

namespace verbshare {
namespace {

using Words = std::vector<std::string>;

// Laid out as Linux does it.
class SysfsTree : public testing::Test {
protected:
    SysfsTree() { root_.write("class/net/lo/mtu", "65536\n"); }

    void link(const Path& from, const Path& to) {
        std::filesystem::create_directories((root_ / from).parent_path());
        std::filesystem::create_symlink(to.lexically_relative(from.parent_path()), root_ / from);
    }

    Path pci(const std::string& address, const std::string& driver = "mlx5_core",
             const std::string& vendor = "0x15b3") {
        Path function = "devices/pci0000:00" / Path(address);
        root_.write(function / "vendor", vendor + "\n");
        root_.write(function / "device", "0x1021\n");
        root_.write(function / "class", "0x020000\n");
        root_.write(function / "numa_node", "1\n");
        root_.write(function / "resource", "0x000038007c000000 0x000038007dffffff 0x14220c\n0x0\n");
        if (!driver.empty()) link(function / "driver", "bus/pci/drivers" / Path(driver));
        link("bus/pci/devices" / Path(address), function);
        return function;
    }

    Path rdma(const Path& function, const std::string& name, const std::string& node) {
        Path ibdev = function / "infiniband" / name;
        root_.write(ibdev / "fw_ver", "28.39.1002\n");
        root_.write(ibdev / "ports/1/state", "4: ACTIVE\n");
        root_.write(ibdev / "ports/1/link_layer", "Ethernet\n");
        if (function != "devices/virtual") link(ibdev / "device", function);
        link("class/infiniband" / Path(name), ibdev);
        if (!node.empty())
            root_.write("class/infiniband_verbs" / Path(node) / "ibdev", name + "\n");
        return ibdev;
    }

    Path infiniband(const std::string& address, int number) {
        Path function = pci(address);
        const std::string suffix = std::to_string(number);
        root_.write(rdma(function, "mlx5_" + suffix, "uverbs" + suffix) / "ports/1/link_layer",
                    "InfiniBand\n");
        return function;
    }

    // A PF under a bond in switchdev mode, with a VF and an SF, and two devices of other makers.
    void build_node() {
        const Path pf = pci("0000:3b:00.0");
        rdma(pf, "mlx5_bond_0", "uverbs7");
        root_.write(pf / "net/p0/phys_port_name", "p0\n");
        root_.write(pf / "net/eth9/phys_port_name", "pf0vf12\n");
        root_.write("devices/virtual/net/bond0/bonding/mode", "802.3ad 4\n");
        link(pf / "net/p0/master", "devices/virtual/net/bond0");

        const Path vf = pci("0000:3b:01.6");
        root_.write(vf / "device", "0x101e\n");
        root_.write(vf / "numa_node", "-1\n");
        root_.write(rdma(vf, "mlx5_1", "uverbs1") / "ports/1/link_layer", "InfiniBand\n");
        link(vf / "physfn", pf);
        link(pf / "virtfn12", vf);

        root_.write(pf / "mlx5_core.sf.2/sfnum", "88\n");
        root_.write(pf / "mlx5_core.sf.2/net/enp59s0f0s88/mtu", "1500\n");
        rdma(pf / "mlx5_core.sf.2", "mlx5_2", "uverbs2");

        rdma(pci("0000:af:00.0", "ice", "0x8086"), "irdma0", "uverbs3");
        rdma("devices/virtual", "rxe0", "uverbs4");
    }

    std::vector<DeviceInfo> scan() const { return scan_devices(root_.path()); }
    std::string problem() const {
        const auto found = why_no_device(root_.path(), scan_devices(root_.path()));
        return found ? found->message.c_str() : "none";
    }

    // The names of the devices that these selectors take.
    Words selected(const std::string& selectors) const {
        const LoadedConfig loaded =
            parse_config("pools: {resourceName: a, selectors: {" + selectors + "}}", "f");
        EXPECT_EQ(loaded.errors, Words{});
        Words names;
        for (const DeviceInfo& device : scan()) {
            const Selection selection = select_pool(loaded.config, device);
            EXPECT_EQ(selection.reason.cause().empty(), selection.pool != nullptr);
            if (selection.pool != nullptr) names.push_back(device.name);
        }
        return names;
    }

    test::TempDir root_;
};

TEST_F(SysfsTree, EachKindOfFunctionIsDescribed) {
    build_node();
    const std::vector<DeviceInfo> devices = scan();
    ASSERT_EQ(devices.size(), 5U);
    EXPECT_EQ(devices[0], (DeviceInfo{"0000:3b:00.0",
                                      "mlx5_bond_0",
                                      "uverbs7",
                                      "28.39.1002",
                                      true,
                                      "pf",
                                      "",
                                      "ether",
                                      {"bond0", "p0"},
                                      1,
                                      "pci0000:00",
                                      32 << 20,
                                      "15b3",
                                      "1021",
                                      "mlx5_core",
                                      {},
                                      {},
                                      "ConnectX-7",
                                      1,
                                      true}));
    EXPECT_EQ(devices[1], (DeviceInfo{"0000:3b:00.0-sf88",
                                      "mlx5_2",
                                      "uverbs2",
                                      "28.39.1002",
                                      true,
                                      "sf",
                                      "0000:3b:00.0",
                                      "ether",
                                      {"enp59s0f0s88"},
                                      1,
                                      "pci0000:00",
                                      0,
                                      "15b3",
                                      "1021",
                                      "mlx5_core",
                                      {"bond0", "p0"},
                                      88,
                                      "ConnectX-7"}));
    EXPECT_EQ(devices[2], (DeviceInfo{"0000:3b:01.6",
                                      "mlx5_1",
                                      "uverbs1",
                                      "28.39.1002",
                                      true,
                                      "vf",
                                      "0000:3b:00.0",
                                      "infiniband",
                                      {},
                                      -1,
                                      "pci0000:00",
                                      32 << 20,
                                      "15b3",
                                      "101e",
                                      "mlx5_core",
                                      {"bond0", "p0"},
                                      12,
                                      "ConnectX-7"}));
    EXPECT_EQ(devices[3].driver, "ice");
    EXPECT_EQ(devices[4].address, "rxe0");
    EXPECT_FALSE(devices[3].mlx5 || devices[4].mlx5);
}

// Behind Intel's VMD a second root hangs under a device of the first, and Kubernetes names the
// first.
TEST_F(SysfsTree, ThePcieRootIsTheTopmostInTheFunctionsPath) {
    const std::vector<std::pair<Path, std::string>> cases{
        {"pci0000:3a/0000:3a:00.0/0000:3b:00.0/0000:3c:08.0/0000:3d:00.0", "pci0000:3a"},
        {"pci0000:5d/0000:5d:05.5/pci10000:00/10000:00:02.0/10000:01:00.0", "pci0000:5d"},
        {"platform/pcie@14100000/pci0001:00/0001:00:00.0/0001:01:00.0", "pci0001:00"},
        {"platform/pci-host/0002:01:00.0", ""}};
    std::map<std::string, std::string> expected;
    for (const auto& [path, root] : cases) {
        const Path function = "devices" / path;
        root_.write(function / "vendor", "0x15b3\n");
        link(function / "driver", "bus/pci/drivers/mlx5_core");
        rdma(function, "mlx5_" + std::to_string(expected.size()), "");
        expected[path.filename()] = root;
    }
    std::map<std::string, std::string> found;
    for (const DeviceInfo& device : scan()) {
        found[device.address] = device.pcie_root;
    }
    EXPECT_EQ(found, expected);
}

TEST_F(SysfsTree, SelectorsAreOrInsideAKeyAndAndAcrossKeys) {
    build_node();
    const std::string any = "functionTypes: [pf, vf, sf], ";
    const Words all{"mlx5_bond_0", "mlx5_2", "mlx5_1"};
    EXPECT_EQ(selected(""), Words{"mlx5_bond_0"});
    EXPECT_EQ(selected(any + "vendors: [8086, 15b3], drivers: [ice, mlx5_core]"), all);
    EXPECT_EQ(selected(any + "vendors: 8086"), Words{});
    EXPECT_EQ(selected(any + "drivers: ice"), Words{});
    EXPECT_EQ(selected(any + "deviceIDs: 1021"), (Words{"mlx5_bond_0", "mlx5_2"}));
    EXPECT_EQ(selected(any + "deviceIDs: 1021, linkTypes: infiniband"), Words{});
    EXPECT_EQ(selected(any + "linkTypes: infiniband"), Words{"mlx5_1"});
    EXPECT_EQ(selected(any + "ifNames: bond0"), Words{"mlx5_bond_0"});
    EXPECT_EQ(selected(any + "ifNames: eth9"), Words{});
    EXPECT_EQ(selected(any + "pciAddresses: '3b:00.0'"), (Words{"mlx5_bond_0", "mlx5_2"}));
    EXPECT_EQ(selected(any + "pfNames: p0"), all);
    EXPECT_EQ(selected(any + "pfNames: 'p0#0-12'"), Words{"mlx5_1"});
    EXPECT_EQ(selected(any + "pfNames: ['p1', 'p0#0-11,13-88']"), Words{"mlx5_2"});
}

TEST_F(SysfsTree, ADeviceJoinsTheFirstPoolOrIsToldWhatRejectedItInEach) {
    build_node();
    const Config config = parse_config(R"(pools:
- {resourceName: a, selectors: {ifNames: [p0, p1]}}
- {resourceName: b, selectors: {functionTypes: [pf, vf], pfNames: ["p0#0-3", bond1]}}
- {resourceName: c})",
                                       "f")
                              .config;
    const std::vector<DeviceInfo> devices = scan();
    EXPECT_EQ(select_pool(config, devices[0]).pool, &config.pools.at(0));
    EXPECT_EQ(select_pool(config, devices[2]).reason.cause(),
              "pool a: functionTypes is [pf], and the device has vf; "
              "pool b: pfNames is [p0#0-3, bond1], and the device has bond0#12, p0#12; "
              "pool c: functionTypes is [pf], and the device has vf");
    EXPECT_EQ(select_pool(config, devices[3]).reason.cause(),
              "not an mlx5 device: its driver is ice");
}

TEST_F(SysfsTree, ASubDeviceDoesNotRepeatItsFunctionsAddress) {
    const Path pf = pci("0000:3b:00.0");
    rdma(pf, "a_smi", "");
    rdma(pf, "mlx5_0", "uverbs0");
    ASSERT_EQ(scan().size(), 1U);
    EXPECT_EQ(scan()[0].name, "mlx5_0");
}

TEST_F(SysfsTree, NamesAreMadePrintableAndNodesAreOnlyEverUverbs) {
    const Path pf = pci("0000:3b:00.0");
    root_.write(rdma(pf, "a\x1b\xff", "uverbs0.x") / "fw_ver", "\x07\n");
    root_.write(pf / "net/e\x9b/mtu", "1\n");
    const DeviceInfo device = scan().at(0);
    EXPECT_EQ(device.name + device.firmware + device.interfaces.at(0) + device.node,
              R"(a\x1b\xff\x07e\x9b)");
}

TEST_F(SysfsTree, ThePortIsReadAfreshEvenAfterARename) {
    const Path ibdev = rdma(pci("0000:3b:00.0"), "mlx5_0", "uverbs0");
    const DeviceInfo device = scan().at(0);
    root_.write(ibdev / "ports/1/state", "2: INIT\n");
    EXPECT_TRUE(read_active_ports(root_.path(), device).empty());
    root_.write(ibdev / "ports/1/state", "4: ACTIVE\n");
    std::filesystem::rename(root_ / "class/infiniband/mlx5_0", root_ / "class/infiniband/ibp59s0");
    root_.write("class/infiniband_verbs/uverbs0/ibdev", "ibp59s0\n");
    EXPECT_EQ(read_active_ports(root_.path(), device), std::set{1U});
}

TEST_F(SysfsTree, EveryPortCounts) {
    const Path ibdev = rdma(pci("0000:3b:00.0"), "mlx5_0", "uverbs0");
    for (int port = 1; port <= 12; ++port) {
        root_.write(ibdev / "ports" / std::to_string(port) / "state",
                    port % 3 == 0 ? "4: ACTIVE\n" : "1: DOWN\n");
    }
    root_.write(ibdev / "ports/12/gid_attrs/ndevs/0", "plane3\n");
    EXPECT_EQ(scan().at(0).ports, 12U);
    EXPECT_EQ(read_active_ports(root_.path(), scan().at(0)), (std::set{3U, 6U, 9U, 12U}));
    EXPECT_EQ(selected("ifNames: plane3"), Words{"mlx5_0"});
}

TEST_F(SysfsTree, ARepresentorsPortDoesNotHideADeadUplink) {
    const Path function = pci("0000:3b:00.0");
    const Path ibdev = rdma(function, "mlx5_0", "uverbs0");
    root_.write(function / "net/eth9/phys_port_name", "pf0vf0\n");
    root_.write(ibdev / "ports/1/state", "1: DOWN\n");
    root_.write(ibdev / "ports/2/state", "4: ACTIVE\n");
    EXPECT_TRUE(read_active_ports(root_.path(), scan().at(0)).empty());
}

TEST_F(SysfsTree, AModelThatIsNotKnownIsItsId) {
    const Path pf = pci("0000:3b:00.0");
    rdma(pf, "mlx5_0", "uverbs0");
    root_.write(pf / "device", "0x10ff\n");
    EXPECT_EQ(scan().at(0).model, "10ff");
}

TEST_F(SysfsTree, EveryFunctionOfAnNvswitchBridgeIsLeftOutUnlessAPoolNamesIt) {
    using namespace std::string_literals;
    root_.write(infiniband("0000:05:00.0", 0) / "vpd", "\x82\0\0VA"s + "MLX:MODL=C7010Z");
    root_.write(pci("0000:05:00.1", "vfio-pci") / "vpd", "\x82\0\0VA"s + "MLX:SMDL=SW_MNG");
    root_.write(infiniband("0000:05:00.2", 1) / "net/ib1/mtu", "4092\n");
    root_.write(infiniband("0000:05:01.0", 2) / "vpd", "\x82\0\0VA"s + "MLX:MODL=CX755106A");
    infiniband("0000:3b:00.0", 3);

    const Words nics{"mlx5_2", "mlx5_3"};
    EXPECT_EQ(selected(""), nics);
    EXPECT_EQ(selected("vendors: 15b3, deviceIDs: 1021, linkTypes: infiniband"), nics);
    EXPECT_EQ(selected("pciAddresses: '05:00.0'"), Words{"mlx5_0"});
    EXPECT_EQ(selected("ifNames: ib1"), Words{"mlx5_1"});
    EXPECT_EQ(selected("pfNames: ib1"), Words{"mlx5_1"});

    const Config config = parse_config(
                              "pools: [resourceName: a, {resourceName: b, selectors: "
                              "{ifNames: ib1}}]",
                              "f")
                              .config;
    EXPECT_NE(select_pool(config, scan()[0]).reason.cause().find("NVSwitch"), std::string::npos);
    EXPECT_EQ(select_pool(config, scan()[1]).pool, &config.pools.at(1));
}

TEST_F(SysfsTree, VpdIsReadUntilTheCardAnswersAndThenNoMore) {
    const Path vpd = infiniband("0000:05:00.0", 0) / "vpd";
    std::filesystem::create_directory(root_ / vpd);  // reading it fails
    std::vector<DeviceInfo> last = scan();
    EXPECT_EQ(last.at(0).nvswitch_bridge, std::nullopt);
    EXPECT_EQ(selected(""), Words{"mlx5_0"});

    std::filesystem::remove(root_ / vpd);
    root_.write(vpd, "SMDL=SW_MNG");
    last = scan_devices(root_.path(), last);
    EXPECT_EQ(last.at(0).nvswitch_bridge, true);
    std::filesystem::remove(root_ / vpd);
    EXPECT_EQ(scan_devices(root_.path(), last).at(0).nvswitch_bridge, true);
}

TEST(PoolWarnings, OnlyAResourceThatSpansTwoFabricsIsWarnedOf) {
    const DeviceInfo ib{.address = "ib", .link_type = "infiniband"};
    const DeviceInfo roce{.address = "roce", .link_type = "ether"};
    const DeviceInfo away{.address = "away"};
    PoolConfig pool{.name = "p"};
    EXPECT_TRUE(pool_warnings(pool, {&ib, &ib, &away}).empty());
    const Error warning = pool_warnings(pool, {&ib, &roce}).at(0);
    EXPECT_TRUE(warning.cause().starts_with("pool p mixes InfiniBand (ib) and Ethernet (roce)"));
    EXPECT_NE(warning.fix().find("linkTypes"), std::string::npos);

    pool.placement = pb::PLACEMENT_PER_DEVICE;
    EXPECT_TRUE(pool_warnings(pool, {&ib, &roce}).empty());
    pool.bundle.emplace();
    EXPECT_EQ(pool_warnings(pool, {&ib, &roce}).size(), 1U);
}

TEST_F(SysfsTree, NetnsModeIsSharedUnlessTheModuleSaysNot) {
    EXPECT_FALSE(exclusive_netns_mode(root_.path()));
    root_.write("module/ib_core/parameters/netns_mode", "Y\n");
    EXPECT_FALSE(exclusive_netns_mode(root_.path()));
    root_.write("module/ib_core/parameters/netns_mode", "N\n");
    EXPECT_TRUE(exclusive_netns_mode(root_.path()));
}

TEST_F(SysfsTree, EachMissingLayerOfTheDriverIsNamed) {
    const auto expect = [&](const char* part, int code = ENODEV) {
        EXPECT_EQ(why_no_device(root_.path(), scan()).value_or(fail(0, "")).code, code);
        EXPECT_NE(problem().find(part), std::string::npos) << problem();
    };
    EXPECT_NE(why_no_device(root_ / "absent", {}).value_or(fail(0, "")).fix().find("--sysfs"),
              std::string::npos);
    rdma(pci("0000:af:00.0", "ice", "0x8086"), "irdma0", "uverbs3");
    root_.write(pci("0000:01:00.0", "pcieport") / "class", "0x060400\n");
    expect("no mlx5 NIC", ENXIO);
    pci("0000:02:00.0", "vfio-pci");
    expect("0000:02:00.0 is driven by vfio-pci", ENXIO);
    const Path nic = pci("0000:3b:00.0", "");
    expect("0000:3b:00.0 has no driver");
    link(nic / "driver", "bus/pci/drivers/mlx5_core");
    expect("mlx5_ib is not loaded");
    root_.write("module/mlx5_ib/refcnt", "0\n");
    expect("enable_roce");
    rdma(nic, "mlx5_0", "");
    expect("modprobe ib_uverbs");
    EXPECT_EQ(selected(""), Words{});
    root_.write("class/infiniband_verbs/uverbs0/ibdev", "mlx5_0\n");
    expect("none", 0);
}

TEST_F(SysfsTree, WhateverVanishesNoDeviceTakesAnothersAddressOrNode) {
    std::mt19937 random(test::seed());
    for (int round = 0; round < test::rounds(5, 300); ++round) {
        build_node();
        std::map<std::string, DeviceInfo> whole;
        for (const DeviceInfo& device : scan()) {
            whole[device.name] = device;
        }
        std::vector<Path> files;
        for (const auto& entry : std::filesystem::recursive_directory_iterator(root_.path())) {
            if (entry.is_symlink() || !entry.is_directory()) files.push_back(entry.path());
        }
        std::ranges::sort(files);
        std::ranges::shuffle(files, random);
        for (const Path& file : files) {
            std::filesystem::remove(file);
            for (const DeviceInfo& device : scan()) {
                const DeviceInfo& was = whole.at(device.name);
                ASSERT_TRUE(!device.mlx5 || (was.mlx5 && device.address == was.address)) << file;
                ASSERT_TRUE(device.node.empty() || device.node == was.node) << file;
            }
        }
        ASSERT_TRUE(scan().empty());
    }
}

}  // namespace
}  // namespace verbshare
