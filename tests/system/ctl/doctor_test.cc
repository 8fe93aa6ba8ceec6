#include <sys/resource.h>

#include "tests/system/ctl/operator.h"

namespace verbshare::test {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Each failure as "check: message / fix". Memlock is left out: it is that of whoever runs the
// tests.
std::vector<std::string> failures(const Node& node) {
    const Outcome json = ctl(node, {"doctor", "--json"});
    const Outcome text = ctl(node, {"doctor"});
    const auto doctor = parsed<report::Doctor>(json);
    EXPECT_EQ(json.status, doctor.ok() ? 0 : 1);
    std::vector<std::string> found;
    for (const report::Check& check : doctor.checks()) {
        if (check.result() != "fail" || check.name() == "memlock") continue;
        EXPECT_THAT(text, exits(1, "fix: " + check.fix()));
        found.push_back(check.name() + ": " + check.message() + " / " + check.fix());
    }
    return found;
}

TEST(CtlDoctor, AHealthyNodePasses) {
    const Node node({.config = kSmallPool});
    EXPECT_THAT(ctl(node, {"doctor"}), exits(0, "ok    stock     18 pages and 1 VAR in reserve"));
    const ControlClient plugin = connect_as_plugin(node, {"rdma/p-td", "rdma/p-var"});
    EXPECT_THAT(failures(node), IsEmpty());
    EXPECT_THAT(ctl(node, {"doctor"}).output, HasSubstr("ok    kubelet   2 resources registered"));
}

TEST(CtlDoctor, EachFaultOfTheMachineFailsOneCheckWithItsFix) {
    const std::vector<std::pair<std::string, std::string>> cases{
        {"devices: []", "^driver: no mlx5 NIC.* / use a machine"},
        {"devices: [{bound: false}]", "^driver: .* has no driver / run `modprobe"},
        {"devices: [{devx: false}]", "^devx: 0000:00:10.0: no DEVX.* / .*UCTX_EN"},
        {"devices: [{importable: false}]", "^devx: .*cannot import.* / it needs Linux 5.9"},
        {"devices: [{port: down}]", "^ports: 0000:00:10.0: .* / check the cable"},
        {"{netnsMode: exclusive, devices: [{}]}", "^netns: .* / run `rdma system set netns shared"},
    };
    for (const auto& [topology, failure] : cases) {
        EXPECT_THAT(failures(Node({.topology = topology, .config = kSmallPool})),
                    ElementsAre(ContainsRegex(failure)));
    }
}

TEST(CtlDoctor, ADeviceNodeThatIsMissing) {
    const Simulator sim;
    std::filesystem::remove(sim.directory() / "dev/uverbs0");
    EXPECT_THAT(failures(Node(sim.environment(), kSmallPool)),
                ElementsAre(ContainsRegex("^nodes: .*/dev/infiniband/uverbs0.* / .*ib_uverbs")));
}

TEST(CtlDoctor, ADeviceThatHasGone) {
    const Node node({.nics = {"--devices", "2"}, .config = kSmallPool});
    node.sim().fault("mlx5_1", "unbind");
    ASSERT_TRUE(eventually([&] {
        return node.status().devices(1).fault().message().find("removed") != std::string::npos;
    }));
    EXPECT_THAT(failures(node), ElementsAre(ContainsRegex("^driver: 0000:00:11.0: .* / .*bind")));
}

TEST(CtlDoctor, APoolThatMatchesNothingFailsOnlyIfNoOtherHasADevice) {
    Node node({.config = "pools: [{resourceName: roce, selectors: {linkTypes: ether}}]"});
    EXPECT_THAT(failures(node), ElementsAre(ContainsRegex("^pools: roce.* / .*devices")));
    node.set_config(
        "pools: [{resourceName: roce, selectors: {linkTypes: ether}}, resourceName: b]");
    node.start_agent();
    EXPECT_THAT(ctl(node, {"doctor"}), exits(0, "warn  pools     roce"));
}

TEST(CtlDoctor, APoolOfTwoFabricsIsAWarning) {
    const Node node({.topology = "devices: [{}, {linkType: ether}]", .config = kSmallPool});
    EXPECT_THAT(ctl(node, {"doctor"}),
                testing::AllOf(exits(0, "warn  pools     pool p mixes"), exits(0, "linkTypes")));
}

TEST(CtlDoctor, APoolWhoseDevicesOfferNothing) {
    EXPECT_THAT(failures(Node({.nics = {"--no-blueflame", "--vars", "0"}})),
                ElementsAre(ContainsRegex("^pools: no device offers a unit / .")));
}

TEST(CtlDoctor, AStockThatANeighbourKeepsShortOrThatIsPaused) {
    const Simulator sim({"--vars", "1"});
    std::optional<Node> neighbour(std::in_place, sim.environment(), kSmallPool);
    const Node node(sim.environment(), kSmallPool);
    EXPECT_THAT(failures(node), ElementsAre(ContainsRegex("^stock: .* 0 of 1 VARs / stop the")));
    neighbour.reset();
    EXPECT_TRUE(eventually([&] { return node.at_rest(); }));
    EXPECT_THAT(failures(node), IsEmpty());

    ctl(node, {"pause"});
    EXPECT_THAT(failures(node), ElementsAre(ContainsRegex("^stock: .*paused / .*resume")));
}

TEST(CtlDoctor, InAClusterEveryResourceMustBeRegistered) {
    const Node node({.config = kSmallPool});
    EXPECT_THAT(
        run(ctl_command(node.state().root, {"doctor"}), {{"KUBERNETES_SERVICE_HOST", "set"}}),
        exits(1, "FAIL  kubelet   no plugin is connected"));
    const ControlClient plugin = connect_as_plugin(node, {"rdma/p-td"});
    EXPECT_THAT(
        failures(node),
        ElementsAre(ContainsRegex("^kubelet: not registered: rdma/p-var / .*devicePlugins")));
}

TEST(CtlDoctor, ALowMemlockFailsWhereContainersInheritIt) {
    Node node({.config = kSmallPool});
    const rlimit low{64 << 10, 64 << 10};
    ASSERT_EQ(prlimit(node.agent().pid(), RLIMIT_MEMLOCK, &low, nullptr), 0);
    EXPECT_THAT(ctl(node, {"doctor"}), exits(0, "warn  memlock   64 KiB"));
    const ControlClient plugin = connect_as_plugin(node, {"rdma/p-td", "rdma/p-var"});
    EXPECT_THAT(ctl(node, {"doctor"}),
                testing::AllOf(exits(1, "FAIL  memlock   64 KiB"),
                               exits(1, "fix: `memlock: unlimited` in the pool")));
}

}  // namespace
}  // namespace verbshare::test
