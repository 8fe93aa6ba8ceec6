#include <fstream>

#include "tests/system/plugin/with_agent.h"

namespace verbshare::test {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

const Ids kFirstUnit{"0000:00:00.0-td-0"};

// The plugin on a small file system that only it has mounted.
class StateDisk : public PluginAlone {
protected:
    void SetUp() override {
        if (run({"unshare", "--map-root-user", "--mount", "true"}).status != 0) {
            GTEST_SKIP() << "cannot make a mount namespace for a small file system";
        }
    }

    // `then` runs in the state directory, before the plugin does.
    void serve_on_small_disk(const std::string& then = "true") {
        const Path inventory = scratch().write("inventory", encode_state(inventory_of(1, 4, 0)));
        const std::string script = R"(mount -t tmpfs -o size=1m none "$0" && cd "$0" &&
            mkdir grants && cp "$1" . && shift && )" +
                                   then + R"( && exec "$@")";
        Command command{"unshare", "--map-root-user", "--mount", "sh", "-c",
                        script,    state().root,      inventory};
        std::ranges::copy(plugin_command(state(), kubelet), std::back_inserter(command));
        plugin = std::make_unique<PluginProcess>(command);
        must(kubelet.await(kTd));
    }

    Path on_disk(const Path& path) const {
        return "/proc/" + std::to_string(plugin->pid()) + "/root" + path.native();
    }
    void fill() const {
        std::ofstream(on_disk(state().root / "filler")) << std::string(2 << 20, 'x');
    }

    void expect_broken(const std::string& reason) const {
        EXPECT_THAT(await_healthy(0).ids(), SizeIs(4));
        const Page ready = plugin->get("/readyz");
        EXPECT_EQ(ready.status, 503);
        EXPECT_THAT(ready.body, HasSubstr(reason));
        EXPECT_EQ(plugin->get("/healthz").status, 200);
    }
};

TEST_F(StateDisk, AnIdlePluginFindsItFullAndThenMended) {
    serve_on_small_disk();
    fill();
    expect_broken("No space left on device; free some space");
    remove_tree(on_disk(state().root / "filler"));
    await_healthy(4);
}

TEST_F(StateDisk, AllocationsThatAreOnTheirWayWhenItFillsSucceedAndLaterOnesSayWhy) {
    serve_on_small_disk();
    fill();
    int granted = 0;
    auto edits = kubelet.allocate(kTd, kFirstUnit);
    for (; edits && granted < 100; edits = kubelet.allocate(kTd, kFirstUnit)) {
        pb::GrantRecord record;
        must(read_state(on_disk(edits->mounts(0).host_path()) / kGrantRecordFile, record));
        ++granted;
    }
    EXPECT_EQ(granted, 16);
    EXPECT_EQ(edits.code(), ENOSPC);
    EXPECT_THAT(message_of(edits), HasSubstr("free some space on that file system, then recreate"));
    EXPECT_THAT(list_directory(on_disk(state().grants())), SizeIs(granted));
    expect_broken("No space left on device");

    remove_tree(on_disk(state().root / "filler"));
    must(kubelet.allocate(kTd, kFirstUnit));
}

TEST_F(StateDisk, APluginThatStartsOnAReadOnlyOneSaysSo) {
    serve_on_small_disk("mount -o remount,bind,ro \"$0\"");
    expect_broken("Read-only file system");
}

using StateDirectory = PluginAlone;

TEST_F(StateDirectory, AnAgentThatSaysItIsBrokenMakesEveryUnitUnhealthy) {
    pb::Inventory inventory = inventory_of(1, 4, 2);
    serve(inventory);
    inventory.set_broken("no room for a socket; free some");
    publish(inventory);
    EXPECT_THAT(await_healthy(0).ids(), SizeIs(4));
    EXPECT_THAT(await_healthy(0, kVar).ids(), SizeIs(2));
    EXPECT_EQ(plugin->get("/readyz").body, "not ready: no room for a socket; free some\n");
    publish(inventory_of(1, 4, 2));
    await_healthy(4);
}

TEST_F(StateDirectory, AllocateWorksWhateverACleanerRemoves) {
    serve(inventory_of(1, 4, 0));
    for (const char* cleaner : {"find . -type f -delete", "rm -rf drafts/*", "rm -rf grants",
                                "rm -rf drafts", "rm -rf ./*"}) {
        run({"env", "-C", state().root, "sh", "-c", cleaner});
        EXPECT_EQ(record_of(must(kubelet.allocate(kTd, kFirstUnit))).units(0), kFirstUnit[0])
            << cleaner;
    }
    ASSERT_TRUE(eventually([&] { return list_directory(state().drafts()).size() >= 16; }));
    EXPECT_THAT(run(plugin_command(state(), kubelet)).output, HasSubstr("another plugin runs on"));
    await_healthy(4);
}

TEST_F(StateDirectory, WhenItIsReplacedThePluginEndsAndHarmsNoSuccessor) {
    for (const bool moved : {true, false}) {
        serve(inventory_of(1, 4, 0));
        const std::unique_ptr<PluginProcess> old = std::move(plugin);
        kill(old->pid(), SIGSTOP);
        if (moved) std::filesystem::rename(state().root, scratch() / "old");
        remove_tree(state().root);
        must(state().create());
        serve(inventory_of(1, 2, 0));
        kill(old->pid(), SIGCONT);

        EXPECT_EQ(old->wait(), 1);
        EXPECT_THAT(old->output(), HasSubstr("state was removed; start the plugin again"));
        // Its end may cost the new one a registration.
        ASSERT_TRUE(eventually([&] { return sockets().size() == 1; }));
        await_healthy(2);
        must(kubelet.allocate(kTd, kFirstUnit));
    }
}

TEST_F(StateDirectory, ALaterPodsAllocateMarksAStartedGrantOverAcrossARestart) {
    serve(inventory_of(1, 4, 0));
    const Path first = must(kubelet.allocate(kTd, kFirstUnit)).mounts(0).host_path();
    // With no agent it fails, but the kubelet has finished admitting the pod.
    EXPECT_NE(kubelet.pre_start(kTd, kFirstUnit, std::chrono::seconds(1)).code(), 0);
    ASSERT_TRUE(eventually([&] { return exists(first / kGrantStartFile); }));
    start_plugin();
    EXPECT_THAT(list_directory(state().over()), IsEmpty());
    must(kubelet.allocate(kTd, kFirstUnit));
    EXPECT_TRUE(eventually([&] { return exists(state().over() / first.filename()); }));
    EXPECT_THAT(list_directory(state().over()), SizeIs(1));
}

TEST_F(WithAgent, ADeadPortReachesTheKubeletWhileTheInventoryCannotBeSaved) {
    boot({"--devices", "2"});
    await_healthy(16);
    // The agent writes it under this name first.
    const Path obstacle = state().root / ".inventory.new";
    scratch().write("state/.inventory.new/in-the-way", "");
    sim().fault("mlx5_0", "port-down");
    EXPECT_THAT(await_healthy(0).ids(), SizeIs(16));
    EXPECT_THAT(plugin->get("/readyz").body, HasSubstr("make it writable"));
    remove_tree(obstacle);
    await_healthy(8);
    EXPECT_EQ(plugin->get("/readyz").status, 200);
}

TEST_F(WithAgent, PodsStartWhateverACleanerRemovesUnderRunningOrStoppedDaemons) {
    boot();
    for (const bool running : {true, false}) {
        for (const char* cleaner :
             {"find . ! -type d -delete", "rm -rf grants; mkdir -p grants", "rm -rf ./*"}) {
            SCOPED_TRACE(cleaner);
            if (!running) plugin.reset();
            if (!running) agent().stop();
            run({"env", "-C", state().root, "sh", "-c", cleaner});
            if (!running) start_agent();
            if (!running) start_plugin();
            await_healthy(8);
            const Container container = admit("pod", 2, 1);
            must(pods.start(container));
            EXPECT_THAT(hello(container), HasSubstr("with 2 TD and 1 VAR units"));
            pods.remove("pod");
        }
    }
}

TEST_F(WithAgent, AContainerRestartsAfterItsResourceHasLeftTheConfig) {
    boot();
    const Container container = admit("kv-0", 2, 1);
    must(pods.start(container));
    for (const char* config : {"pools: [{resourceName: mlx5, threadDomains: 8, vars: 0}]",
                               "pools: [{resourceName: renamed, threadDomains: 8, vars: 2}]"}) {
        restart_with(config);
        for (int life = 0; life < 2; ++life) {
            must(kubelet.await(kVar, [](const Advertised& now) { return now.ids().empty(); }));
            ASSERT_TRUE(eventually([&] { return plugin->get("/readyz").status == 200; }));
            ASSERT_TRUE(eventually([&] { return static_cast<bool>(pods.start(container)); }));
            EXPECT_THAT(hello(container), HasSubstr("with 2 TD and 1 VAR units"));
            start_plugin();
        }
    }
    EXPECT_THAT(must(kubelet.await(kTd)).ids(), IsEmpty());
    EXPECT_THAT(message_of(kubelet.allocate(kTd, container.ids.at(kTd))),
                HasSubstr("no longer offered"));
}

}  // namespace
}  // namespace verbshare::test
