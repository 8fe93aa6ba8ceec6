// verbshare-sim's command line, its topologies and its directory.

#include <gmock/gmock.h>

#include <random>

#include "tests/support/checks.h"
#include "tests/support/simulator.h"

namespace verbshare::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Outcome simulate(Command arguments, const Environment& environment = {}) {
    arguments.insert(arguments.begin(), program("verbshare-sim"));
    return run(arguments, environment);
}

Outcome simulate_topology(const std::string& yaml) {
    const TempDir directory;
    return simulate({"--topology", directory.write("t.yaml", yaml), "--", "true"});
}

std::string attribute(const Simulator& sim, const std::string& device, const std::string& name) {
    return must(read_file(sim.sysfs() / "class/infiniband" / device / name, 4096));
}

TEST(SimCommand, PassesOnStatusAndSignalsAndLeavesNothingBehind) {
    const TempDir scratch;
    const Environment environment{{"TMPDIR", scratch.path()}};
    EXPECT_EQ(simulate({"--", "sh", "-c", "exit 7"}, environment).status, 7);
    EXPECT_EQ(simulate({"--", "sh", "-c", "kill -USR1 $$"}, environment).status, 128 + SIGUSR1);
    EXPECT_EQ(simulate({"--", scratch / "missing"}, environment).status, 127);

    Process sim({program("verbshare-sim"), "--", "sh", "-c", "echo up; read -r line"}, environment);
    ASSERT_TRUE(sim.says("up"));
    kill(sim.pid(), SIGTERM);
    EXPECT_EQ(sim.wait(), 128 + SIGTERM);
    EXPECT_THAT(list_directory(scratch.path()), IsEmpty());
}

TEST(SimCommand, ShowsNodesAsCharacterDevices) {
    const Outcome outcome = simulate({"--devices", "2", "--", "ls", "-l", "/dev/infiniband"});
    EXPECT_THAT(outcome.output,
                testing::MatchesRegex("total 0\n"
                                      "crw-rw-rw-[^\n]* 231, 192 [^\n]* uverbs0\n"
                                      "crw-rw-rw-[^\n]* 231, 193 [^\n]* uverbs1\n"));
}

TEST(SimCommand, RefusesBadOptionsWithTheFix) {
    const std::vector<std::pair<Command, std::string>> cases{
        {{}, "give either a command after --, or a subcommand"},
        {{"ibv_devinfo"}, "a command goes after --"},
        {{"--uars", "100", "--", "true"}, "uars must be a power of two"},
        {{"--uars", "32", "--", "true"}, "lower vars or raise uars"},
        {{"--vars", "3", "--", "true"}, "vars must be 0 or a power of two"},
        {{"--devices", "1025", "--", "true"}, "1024"},
        {{"serve"}, "--dir is required"},
    };
    for (const auto& [arguments, words] : cases) {
        const Outcome outcome = simulate(arguments);
        EXPECT_EQ(outcome.status, 2) << words;
        EXPECT_THAT(outcome.output, HasSubstr(words));
    }
}

TEST(SimDirectory, IsRefusedIfItHoldsOtherFilesOrIsServed) {
    const TempDir taken;
    const Path file = taken.write("lib/mine", "precious");
    EXPECT_THAT(simulate({"serve", "--dir", taken.path()}).output,
                HasSubstr("is not a simulator's"));
    EXPECT_EQ(must(read_file(file, 64)), "precious");

    const Simulator sim;
    EXPECT_THAT(simulate({"serve", "--dir", sim.directory()}).output,
                HasSubstr("another simulator serves"));
    EXPECT_EQ(run({"ibv_devinfo"}, sim.environment()).status, 0);
}

// Containers have sys/ and lib/ mounted, so those must stay the same directories.
TEST(SimDirectory, IsTakenOverInPlaceAfterACrash) {
    Simulator first({"--devices", "2"});
    const Fd mounted = must(open_file(first.sysfs().c_str(), O_RDONLY | O_DIRECTORY));
    first.daemon().stop(SIGKILL);
    Process second({program("verbshare-sim"), "serve", "--dir", first.directory()});
    ASSERT_TRUE(second.says("simulator ready")) << second.output();
    EXPECT_EQ(faccessat(mounted.get(), "class/infiniband/mlx5_0", F_OK, 0), 0);
    EXPECT_THAT(list_directory(first.directory() / "dev"), ElementsAre("uverbs0"));
    EXPECT_EQ(run({"ibv_devinfo"}, first.environment()).status, 0);
    EXPECT_EQ(second.stop(SIGTERM), 0);
    EXPECT_THAT(list_directory(first.sysfs()), IsEmpty());
}

TEST(SimTopology, ShapesSysfsLikeTheKernel) {
    const Simulator sim(Topology{R"(
netnsMode: exclusive
devices:
- {address: "0000:3b:00.0", numaNode: 1, uars: 8192, vfs: {uars: 128}, sfs: {firstSfnum: 88}}
- {linkType: ether, bond: bond0, port: down, gids: [empty, 192.0.2.1 v2]}
- {vendor: 8086, driver: irdma}
- {name: spare, bound: false}
)"});
    EXPECT_THAT(list_directory(sim.sysfs() / "class/infiniband"),
                ElementsAre("mlx5_0", "mlx5_1", "mlx5_2", "mlx5_bond_0", "rdma0"));
    EXPECT_EQ(must(read_file(sim.sysfs() / "module/ib_core/parameters/netns_mode", 8)), "N\n");
    EXPECT_EQ(attribute(sim, "mlx5_0", "device/numa_node"), "1\n");
    EXPECT_EQ(attribute(sim, "mlx5_1", "device/physfn/uevent"), "PCI_SLOT_NAME=0000:3b:00.0\n");
    EXPECT_THAT(attribute(sim, "mlx5_1", "device/resource"), HasSubstr("007ffff "));
    EXPECT_EQ(attribute(sim, "mlx5_2", "device/sfnum"), "88\n");
    EXPECT_EQ(attribute(sim, "mlx5_2", "device/../uevent"), "PCI_SLOT_NAME=0000:3b:00.0\n");
    EXPECT_EQ(attribute(sim, "mlx5_bond_0", "ports/1/gid_attrs/ndevs/1"), "bond0\n");
    EXPECT_EQ(attribute(sim, "rdma0", "device/vendor"), "0x8086\n");
    const std::string bond =
        run({"ibv_devinfo", "-v", "-d", "mlx5_bond_0"}, sim.environment()).output;
    EXPECT_THAT(bond, HasSubstr("PORT_DOWN"));
    EXPECT_THAT(bond, HasSubstr("::ffff:192.0.2.1, RoCE v2"));
}

TEST(SimTopology, PutsACardAndItsVfsBehindAPortOfItsPcieRoot) {
    const Simulator sim(
        Topology{R"(devices: [{address: "0000:3b:00.0", pcieRoot: "0000:3a", vfs: 1}])"});
    for (const std::string address : {"0000:3b:00.0", "0000:3b:00.2"}) {
        EXPECT_THAT(std::filesystem::canonical(sim.sysfs() / "bus/pci/devices" / address).string(),
                    HasSubstr("/devices/pci0000:3a/0000:3a:00.0/" + address));
    }
}

TEST(SimTopology, HoldsEightNicsAnd256Vfs) {
    const Simulator sim(Topology{"devices: [{count: 8, vfs: 32}]"});
    const Outcome outcome = run({"ibv_devinfo"}, sim.environment());
    EXPECT_EQ(outcome.status, 0);
    size_t active = 0;
    for (size_t at = 0; (at = outcome.output.find("PORT_ACTIVE", at + 1)) != std::string::npos;) {
        ++active;
    }
    EXPECT_EQ(active, 264U);
}

TEST(SimTopology, AnErrorNamesTheLineTheKeyAndTheFix) {
    const std::vector<std::pair<std::string, std::string>> cases{
        {"devices:\n- {}\n- {numa: 1}", "t.yaml:3: topology.devices[1]: unknown key \"numa\"; use"},
        {"devices: [{vars: 1, vars: 2}]", "devices[0].vars: given twice"},
        {"devices: [{name: ../up}]", "expected up to 63 letters"},
        {"devices: [{address: 3b:00.0}]", "such as 0000:3b:00.0"},
        {"devices: [{name: a}, {name: a}]", "the name a is used twice"},
        {"devices: [{bond: bond0}]", "need linkType: ether"},
        {"devices: [{count: 2, name: a}]", "leave out count"},
        {"devices: [{pageSize: 65536, uars: 128}]", "lower vars or raise uars"},
        {"devices: [{count: 1000, vfs: 1000}]", "the limit is 1024"},
        {"devices: {}", "expected a list"},
        {"", "expected keys and values"},
        {std::string(100000, '['), "t.yaml:1: "},
        {std::string(2 << 20, '#'), "t.yaml"},
    };
    for (const auto& [yaml, words] : cases) {
        const Outcome outcome = simulate_topology(yaml);
        EXPECT_EQ(outcome.status, 1) << words;
        EXPECT_THAT(outcome.output, HasSubstr(words));
    }
}

TEST(SimTopology, ADamagedFileIsServedOrRefusedInOneLine) {
    const std::string sound =
        "devices: [{address: '0000:3b:00.0', name: a, netdev: b, bond: c, linkType: ether, "
        "gids: [empty, '::1 v1'], vfs: {count: 1, uars: 128}, sfs: 1}]";
    const std::string_view marks = "[]{}:,&*!-./' 019\n";
    std::mt19937 random(seed());
    for (int round = 0; round < rounds(40, 2000); ++round) {
        std::string yaml = sound;
        yaml[random() % yaml.size()] = marks[random() % marks.size()];
        const Outcome outcome = simulate_topology(yaml);
        EXPECT_LE(outcome.status, 1) << yaml;
        EXPECT_EQ(std::ranges::count(outcome.output, '\n'), outcome.status) << yaml;
    }
}

}  // namespace
}  // namespace verbshare::test
