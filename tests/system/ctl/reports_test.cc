#include <google/protobuf/struct.pb.h>

#include "tests/system/ctl/operator.h"

namespace verbshare::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

TEST(CtlUsage, HelpAndVersionSucceed) {
    const TempDir nowhere;
    EXPECT_THAT(run(ctl_command(nowhere.path(), {"--version"})), exits(0, VERBSHARE_VERSION));
    for (const char* name :
         {"status", "devices", "doctor", "pause", "resume", "check-config", "run", "ping"}) {
        EXPECT_THAT(run(ctl_command(nowhere.path(), {"--help"})), exits(0, name));
        EXPECT_THAT(run(ctl_command(nowhere.path(), {name, "--help"})), exits(0, name));
    }
}

TEST(CtlUsage, BadUsageExitsWith2AndNamesWhatIsWrong) {
    const TempDir nowhere;
    const std::vector<std::pair<Command, std::string>> cases{
        {{}, "name a command"},
        {{"stats"}, "stats"},
        {{"status", "--yaml"}, "--yaml"},
        {{"status", "devices"}, "devices"},
        {{"status", "--", "true"}, "only run takes a command"},
        {{"pause", ""}, "it is empty"},
        {{"pause", "mlx5_0", "mlx5_1"}, "mlx5_1"},
        {{"check-config"}, "file is required"},
        {{"run"}, "needs a command after --"},
        {{"run", "true"}, "put -- before it"},
        {{"run", "--tds", "2", "--", "true"}, "run has no option \"--tds\""},
        {{"run", "--td", "0", "--", "true"}, "at least one unit"},
        {{"run", "--td", "-1", "--", "true"}, "--td"},
        {{"run", "--td", "auto", "--", "true"}, "not a number from 0 to 16384"},
        {{"run", "--var", "99999999999", "--", "true"}, "not a number from 0 to 16384"},
        {{"run", "--pool", "rdma/mlx5-td", "--", "true"}, "not a pool's resourceName"},
    };
    for (const auto& [arguments, message] : cases) {
        EXPECT_THAT(run(ctl_command(nowhere.path(), arguments)), exits(2, message));
    }
}

TEST(CtlReports, WithNoAgentEachSaysSoAndMakesNothing) {
    const TempDir directory;
    const Path state = directory / "state";
    for (const char* name : {"status", "devices", "doctor", "pause", "resume"}) {
        for (const Command& arguments : {Command{name}, Command{name, "--json"}}) {
            EXPECT_THAT(run(ctl_command(state, arguments)),
                        exits(1, "no agent runs on " + state.native()));
        }
    }
    EXPECT_EQ(run(ctl_command(state, {"ping"})).status, 1);
    EXPECT_THAT(list_directory(directory.path()), IsEmpty());
}

TEST(CtlReports, TheStateDirectoryComesFromAFlagOrElseTheEnvironment) {
    const Node node({.config = kSmallPool});
    const TempDir empty;
    const std::string tool = program("verbsharectl");
    EXPECT_EQ(run({tool, "ping"}, {{"VERBSHARE_STATE_DIR", node.state().root}}).status, 0);
    const Environment elsewhere{{"VERBSHARE_STATE_DIR", empty.path()}};
    EXPECT_EQ(run({tool, "ping", "--state-dir", node.state().root}, elsewhere).status, 0);
    Environment simulated = node.environment();
    simulated.insert(elsewhere.begin(), elsewhere.end());
    EXPECT_THAT(run({tool, "run", "--state-dir", node.state().root, "--", "env"}, simulated),
                exits(0, "VERBSHARE_GRANTS=" + node.state().root.native()));
}

TEST(CtlReports, StatusShowsUnitsAndLeasesByPodName) {
    Node node({.nics = {"--devices", "2"}, .config = kSmallPool});
    Process holder({program("verbshare-hello"), "--hold", "--threads", "4"}, node.new_container(3));
    ASSERT_TRUE(holder.says("holding")) << holder.output();
    node.list_owners({{"kv-0", node.units(pb::UNIT_KIND_TD, 0, 3)}});
    ASSERT_TRUE(eventually([&] { return node.status().leases(0).pages_used() == 2; }));
    node.sim().fault("mlx5_1", "port-down");
    ASSERT_TRUE(eventually([&] { return node.status().devices(1).has_fault(); }));

    EXPECT_THAT(ctl(node, {"status"}).output,
                AllOf(ContainsRegex("rdma/p-td +0000:00:10.0 +mlx5_0 +8 +3 +5 +ok\n"),
                      ContainsRegex("rdma/p-td +0000:00:11.0 +mlx5_1 +8 +0 +0 +port down, [0-9]+s"),
                      ContainsRegex("shop/kv-0/main +0000:00:10.0 +open +1 +2/3 +0/0( +[0-9]+){4}"),
                      HasSubstr("check the cable")));
    const auto status = parsed<report::Status>(ctl(node, {"status", "--json"}));
    EXPECT_EQ(status.resources(0).granted(), 3U);
    EXPECT_EQ(status.resources(1).unhealthy(), 8U);
    EXPECT_EQ(status.leases(0).pod(), "kv-0");
    EXPECT_EQ(status.devices(1).fault().reason(), "port_down");
}

TEST(CtlReports, DevicesListsEachWithItsPoolOrTheReasonThatItHasNone) {
    const Node node({.topology = "devices: [{vfs: 1, vars: 0}, {vendor: 8086, driver: ice}]",
                     .config = kSmallPool});
    const Outcome text = ctl(node, {"devices"});
    EXPECT_THAT(text, exits(0, "the device has no VARs"));
    EXPECT_THAT(text.output, AllOf(ContainsRegex("0000:00:10.0 +mlx5_0 +pf [^\n]* p +ok\n"),
                                   ContainsRegex("0000:00:10.2[^\n]*functionTypes is"),
                                   ContainsRegex("0000:00:11.0[^\n]*its driver is ice")));
    const auto report = parsed<report::Devices>(ctl(node, {"devices", "--json"}));
    ASSERT_EQ(report.devices_size(), 3);
    EXPECT_EQ(report.devices(0).pool(), "p");
    EXPECT_THAT(report.devices(1).notes(0), HasSubstr("functionTypes"));
    EXPECT_FALSE(report.devices(2).mlx5());
}

TEST(CtlReports, WithNoNicEachSaysWhy) {
    const Node node({.nics = {"--devices", "0"}});
    for (const char* name : {"status", "devices"}) {
        EXPECT_THAT(ctl(node, {name}), exits(0, "no mlx5 NIC"));
        EXPECT_THAT(ctl(node, {name, "--json"}), exits(0, "no mlx5 NIC"));
    }
    EXPECT_THAT(ctl(node, {"doctor"}), exits(1, "FAIL  driver    no mlx5 NIC"));
    EXPECT_THAT(ctl(node, {"run", "--", "true"}), exits(1, "no mlx5 NIC"));
    EXPECT_THAT(ctl(node, {"pause"}), exits(0, "No device is in a pool"));
}

TEST(CtlCheckConfig, PrintsTheDefaultsOrEveryError) {
    const TempDir files;
    const auto check = [&](const std::string& text, const Command& options) {
        Command command = ctl_command(files.path(), {"check-config", files.write("c.yaml", text)});
        command.insert(command.end(), options.begin(), options.end());
        return run(command);
    };
    const auto field = [](const Outcome& outcome, const char* name) {
        return parsed<google::protobuf::Struct>(outcome).fields().at(name);
    };
    const Outcome filled = check(kSmallPool, {});
    EXPECT_THAT(filled, exits(0, "placement: pack"));
    EXPECT_EQ(check(filled.output, {}).output, filled.output);
    EXPECT_TRUE(field(check(kSmallPool, {"--json"}), "config").has_struct_value());

    const std::string wrong = "configList:\n- resourceName: a\n  rdmaHcaMax: 63\n";
    EXPECT_THAT(check(wrong, {}), AllOf(exits(1, "c.yaml: configList (line 1)"),
                                        exits(1, "c.yaml: configList[0].rdmaHcaMax (line 3)")));
    const Outcome refused = check(wrong, {"--json"});
    EXPECT_EQ(refused.status, 1);
    EXPECT_EQ(field(refused, "errors").list_value().values_size(), 2);
    EXPECT_THAT(run(ctl_command(files.path(), {"check-config", files / "none"})), exits(1, "none"));
}

TEST(CtlPause, LetsGoOfEverythingAndResumeBringsTheSameUnitsBack) {
    const Simulator sim({"--devices", "2"});
    const Counts untouched = sim.books("mlx5_0");
    Node node(sim.environment(), kSmallPool);
    const Counts stocked = sim.books("mlx5_0");
    const Environment not_yet_open = node.new_container(2, 1);

    EXPECT_THAT(ctl(node, {"pause"}), exits(0, "paused"));
    EXPECT_EQ(sim.books("mlx5_0"), untouched);
    EXPECT_EQ(sim.books("mlx5_1"), untouched);
    node.start_agent();
    EXPECT_EQ(sim.books("mlx5_0"), untouched) << "a pause outlives the agent";

    const auto resumed = parsed<report::Pause>(ctl(node, {"resume", "--json"}));
    EXPECT_FALSE(resumed.devices(0).has_fault());
    EXPECT_EQ(sim.books("mlx5_1"), stocked);
    EXPECT_EQ(run({program("verbshare-hello")}, not_yet_open).status, 0);
}

TEST(CtlPause, TakesOneDeviceByNameOrAddress) {
    const Node node({.nics = {"--devices", "2"}, .config = kSmallPool});
    for (const char* device : {"mlx5_1", "0000:00:11.0", "00:11.0"}) {
        const auto paused = parsed<report::Pause>(ctl(node, {"pause", device, "--json"}));
        ASSERT_EQ(paused.devices_size(), 1);
        EXPECT_EQ(paused.devices(0).fault().reason(), "paused");
        EXPECT_EQ(paused.devices(0).stock().pages(), 0U);
        EXPECT_FALSE(node.status().devices(0).has_fault());
        EXPECT_THAT(ctl(node, {"resume", device}), exits(0, " ok\n"));
    }
    EXPECT_THAT(ctl(node, {"pause", "mlx5_9"}), exits(1, "no device has that address or name"));
    EXPECT_THAT(ctl(node, {"status"}).output, Not(HasSubstr("paused")));
}

TEST(CtlPause, LeavesOpenLeasesAloneAndNamesThem) {
    const Simulator sim;
    const Counts untouched = sim.books("mlx5_0");
    Node node(sim.environment(), kSmallPool);
    Process holder({program("verbshare-hello"), "--hold"}, node.new_container(2));
    ASSERT_TRUE(holder.says("holding")) << holder.output();
    EXPECT_THAT(ctl(node, {"pause"}), exits(0, "These leases keep the driver in use"));
    EXPECT_EQ(holder.stop(SIGTERM), 0) << holder.output();
    EXPECT_TRUE(eventually([&] { return sim.books("mlx5_0") == untouched; }))
        << testing::PrintToString(sim.books("mlx5_0"));
}

}  // namespace
}  // namespace verbshare::test
