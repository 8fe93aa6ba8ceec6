#include "tests/system/plugin/plugin_alone.h"

namespace verbshare::test {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using Registration = PluginAlone;

Kubelet::Condition has_healthy(size_t count) {
    return [count](const Advertised& now) { return now.healthy().size() == count; };
}

size_t count_in_proc(const Process& process, const char* what) {
    return list_directory(Path("/proc") / std::to_string(process.pid()) / what).size();
}

TEST_F(Registration, ServesTheInventoryWhileTheAgentIsAway) {
    serve(inventory_of(2, 3, 1));
    const Advertised td = kubelet.advertised(kTd);
    EXPECT_TRUE(td.options.pre_start_required());
    EXPECT_TRUE(td.options.get_preferred_allocation_available());
    EXPECT_THAT(td.healthy(), SizeIs(6));
    EXPECT_EQ(kubelet.advertised(kVar).healthy(),
              (Ids{"0000:00:00.0-var-0", "0000:01:00.0-var-0"}));
}

TEST_F(Registration, TwentyKubeletRestartsGainNoThreadsOrFds) {
    serve(inventory_of(1, 64, 4));
    const size_t threads = count_in_proc(*plugin, "task");
    const size_t fds = count_in_proc(*plugin, "fd");
    for (int restart = 0; restart < 20; ++restart) {
        kubelet.stop();
        kubelet.start();
        ASSERT_THAT(must(kubelet.await(kTd)).healthy(), SizeIs(64));
        ASSERT_THAT(must(kubelet.await(kVar)).healthy(), SizeIs(4));
    }
    EXPECT_TRUE(eventually([&] { return count_in_proc(*plugin, "fd") <= fds; }));
    // gRPC keeps a spare thread for calls, and one for timers.
    EXPECT_TRUE(eventually([&] { return count_in_proc(*plugin, "task") <= threads + 2; }));
    EXPECT_THAT(sockets(), SizeIs(2));
    must(pods.admit({"after", {{.limits = {{kTd, 2}, {kVar, 1}}}}}));
}

TEST_F(Registration, OutlivesAKubeletThatIsKilledAndLeavesItsSocket) {
    serve(inventory_of(1, 4, 0));
    kubelet.stop();
    for (int life = 0; life < 3; ++life) {
        Process other({test_program("stand-in-kubelet"), "--dir", scratch().path()});
        other.send("await " + kTd + "\n");
        ASSERT_TRUE(other.says("ok 4")) << other.output();
        other.stop(SIGKILL);
        ASSERT_TRUE(exists(kubelet.device_plugin_dir() / "kubelet.sock"));
        ASSERT_TRUE(eventually([&] {
            return plugin->metric(R"(verbshare_kubelet_registered{resource="rdma/mlx5-td"})") == 0;
        }));
    }
    kubelet.start();
    must(kubelet.await(kTd));
    must(pods.admit({"after", {{.limits = {{kTd, 2}}}}}));
}

TEST_F(Registration, WaitsForAKubeletThatStartsLaterAndSaysWhy) {
    kubelet.stop();
    publish(inventory_of(1, 4, 0));
    plugin = std::make_unique<PluginProcess>(plugin_command(state(), kubelet));
    EXPECT_TRUE(plugin->says("start the kubelet, or pass its --device-plugin-dir"));
    EXPECT_EQ(plugin->metric(R"(verbshare_kubelet_registered{resource="rdma/mlx5-td"})"), 0);
    kubelet.start();
    must(kubelet.await(kTd));
    EXPECT_EQ(plugin->metric(R"(verbshare_kubelet_registered{resource="rdma/mlx5-td"})"), 1);
}

TEST_F(Registration, RegistersAgainWhenTheKubeletDropsTheStream) {
    serve(inventory_of(1, 4, 1));
    kubelet.drop(kTd);
    must(kubelet.await(kTd, [](const Advertised& now) { return now.registrations == 2; }));
    EXPECT_EQ(kubelet.advertised(kVar).registrations, 1);
}

TEST_F(Registration, ARefusalIsLoggedAndTriedAgain) {
    kubelet.refuse_registrations(true);
    publish(inventory_of(1, 4, 0));
    plugin = std::make_unique<PluginProcess>(plugin_command(state(), kubelet));
    EXPECT_TRUE(plugin->says("the resource name is invalid"));
    kubelet.refuse_registrations(false);
    must(kubelet.await(kTd));
}

TEST_F(Registration, ResourcesComeAndGoWithTheInventory) {
    plugin = std::make_unique<PluginProcess>(plugin_command(state(), kubelet));
    publish(inventory_of(1, 4, 0));
    must(kubelet.await(kTd, has_healthy(4)));
    publish(inventory_of(1, 2, 1));
    must(kubelet.await(kVar, has_healthy(1)));
    must(kubelet.await(kTd, has_healthy(2)));

    publish(inventory_of(1, 2, 0));
    ASSERT_TRUE(eventually([&] { return !kubelet.advertised(kVar).watching; }));
    EXPECT_THAT(kubelet.advertised(kVar).ids(), IsEmpty());
    EXPECT_TRUE(eventually([&] { return sockets().size() == 1; }));
    EXPECT_EQ(kubelet.advertised(kTd).lists, 2) << "an unchanged list was sent again";

    publish(inventory_of(1, 2, 1));
    must(kubelet.await(kVar, has_healthy(1)));
}

TEST_F(Registration, ADamagedInventoryChangesNothing) {
    serve(inventory_of(1, 4, 0));
    must(replace_file(state().inventory(), "VSST and then nonsense", 0600));
    EXPECT_TRUE(plugin->says("inventory ignored"));
    pb::Inventory escaping = inventory_of(1, 8, 0);
    escaping.mutable_resources(0)->set_name("rdma/../../etc");
    publish(escaping);
    EXPECT_TRUE(plugin->says("does not look like rdma/mlx5-td"));
    EXPECT_THAT(kubelet.advertised(kTd).healthy(), SizeIs(4));
    must(kubelet.allocate(kTd, {"0000:00:00.0-td-3"}));
}

TEST_F(Registration, AListTooLargeForTheKubeletIsCutAndReported) {
    serve(inventory_of(8, 16384, 0));
    const Advertised listed = kubelet.advertised(kTd);
    EXPECT_GT(listed.list.devices_size(), 100000);
    EXPECT_LT(listed.list.devices_size(), 8 * 16384);
    EXPECT_THAT(plugin->output(), HasSubstr("list cut to the kubelet's 4 MiB"));
    EXPECT_THAT(must(kubelet.prefer(kTd, listed.healthy(), {}, 3)), SizeIs(3));
}

TEST_F(Registration, TheLongestResourceNamesGetSocketsOfTheirOwn) {
    pb::Inventory inventory = inventory_of(1, 1, 1);
    inventory.mutable_resources(0)->set_name("rdma/" + std::string(59, 'x') + "-td");
    inventory.mutable_resources(1)->set_name("rdma/" + std::string(59, 'x') + "-var");
    serve(inventory);
    EXPECT_THAT(sockets(), SizeIs(2));
}

TEST_F(Registration, ItsSocketsFitWhereverTheKubeletsOwnDoes) {
    const size_t spare = 107 - (kubelet.device_plugin_dir() / "kubelet.sock").native().size();
    const Kubelet deep(scratch() / std::string(spare - 1, 'd'));
    pb::Inventory inventory = inventory_of(1, 1, 0);
    const std::string name = "rdma/" + std::string(60, 'x') + "-td";
    inventory.mutable_resources(0)->set_name(name);
    publish(inventory);
    plugin = std::make_unique<PluginProcess>(plugin_command(state(), deep));
    must(deep.await(name));
    must(deep.allocate(name, {"0000:00:00.0-td-0"}));
}

TEST_F(Registration, SigtermRemovesTheSocketsAndLeavesTheListsAndGrants) {
    serve(inventory_of(1, 4, 1));
    must(kubelet.allocate(kTd, {"0000:00:00.0-td-0"}));
    EXPECT_EQ(plugin->stop(SIGTERM), 0);
    EXPECT_THAT(sockets(), IsEmpty());
    EXPECT_THAT(list_directory(state().drafts()), IsEmpty());
    EXPECT_THAT(list_directory(state().grants()), SizeIs(1));
    ASSERT_TRUE(eventually([&] { return !kubelet.advertised(kTd).watching; }));
    EXPECT_THAT(kubelet.advertised(kTd).healthy(), SizeIs(4));
}

TEST_F(Registration, ASecondPluginIsRefusedAndHarmsNothing) {
    serve(inventory_of(1, 4, 0));
    const Outcome second = run(plugin_command(state(), kubelet));
    EXPECT_EQ(second.status, 1);
    EXPECT_THAT(second.output, HasSubstr("another plugin runs on"));
    EXPECT_THAT(sockets(), SizeIs(1));
    must(kubelet.allocate(kTd, {"0000:00:00.0-td-0"}));
}

TEST_F(Registration, ExitsWhenTheKubeletsDirectoryIsMovedAway) {
    serve(inventory_of(1, 4, 0));
    std::filesystem::rename(kubelet.device_plugin_dir(), scratch() / "old");
    EXPECT_EQ(plugin->wait(), 1);
    EXPECT_THAT(plugin->output(), HasSubstr("device-plugins was removed"));

    const Outcome again = run(plugin_command(state(), kubelet));
    EXPECT_EQ(again.status, 1);
    EXPECT_THAT(again.output, HasSubstr("pass the kubelet's directory as --device-plugin-dir"));
}

TEST_F(Registration, ExitsWhenTheKubeletsDirectoryIsMadeAnew) {
    serve(inventory_of(1, 4, 0));
    kubelet.stop();
    // As the container's mount does, this keeps the kernel from announcing the removal.
    const Fd pin = must(open_file(kubelet.device_plugin_dir().c_str(), O_RDONLY));
    std::filesystem::remove_all(kubelet.device_plugin_dir());
    std::filesystem::create_directory(kubelet.device_plugin_dir());
    kubelet.start();
    EXPECT_EQ(plugin->wait(), 1);
    EXPECT_THAT(plugin->output(), HasSubstr("device-plugins was removed"));
}

TEST_F(Registration, BadUsageExitsWithTwo) {
    for (const char* bad : {"--metrics-address=9477", "--metrics-address=127.0.0.1:65536",
                            "--agent-grace=0", "--log-level=loud", "--nonsense"}) {
        Command command = plugin_command(state(), kubelet);
        command.back() = bad;
        EXPECT_EQ(run(command).status, 2) << bad;
    }
    EXPECT_THAT(run({program("verbshare-plugin"), "--help"}).output, HasSubstr("127.0.0.1:9477"));
    EXPECT_THAT(run({program("verbshare-plugin"), "--version"}).output,
                HasSubstr(VERBSHARE_VERSION));
}

TEST_F(Registration, NeedsNoCapabilitiesAndNoWritableRoot) {
    if (run({"unshare", "--map-root-user", "--mount", "true"}).status != 0) {
        GTEST_SKIP() << "cannot make a mount namespace";
    }
    publish(inventory_of(1, 4, 0));
    Command command{"unshare",
                    "--map-root-user",
                    "--mount",
                    "sh",
                    "-c",
                    R"(mount --bind "$0" "$0" && mount -o remount,bind,ro / &&
                       exec setpriv --bounding-set=-all --inh-caps=-all --no-new-privs "$@")",
                    scratch().path()};
    std::ranges::copy(plugin_command(state(), kubelet), std::back_inserter(command));
    plugin = std::make_unique<PluginProcess>(command);
    EXPECT_THAT(must(read_file("/proc/" + std::to_string(plugin->pid()) + "/status", 1 << 16)),
                HasSubstr("CapEff:\t0000000000000000"));
    must(kubelet.await(kTd));
    must(kubelet.allocate(kTd, {"0000:00:00.0-td-0"}));
}

}  // namespace
}  // namespace verbshare::test
