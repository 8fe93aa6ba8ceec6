#include <sys/stat.h>

#include "tests/system/plugin/plugin_alone.h"

namespace verbshare::test {
namespace {

using namespace std::chrono_literals;
using std::filesystem::perms;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using Allocate = PluginAlone;

const std::string kUnit = "0000:00:00.0-td-0";

Ids mounts_of(const v1beta1::ContainerAllocateResponse& edits) {
    Ids mounts;
    for (const v1beta1::Mount& mount : edits.mounts()) {
        mounts.push_back(mount.host_path() + " at " + mount.container_path() +
                         (mount.read_only() ? " ro" : " rw"));
    }
    return mounts;
}

Ids nodes_of(const v1beta1::ContainerAllocateResponse& edits) {
    Ids nodes;
    for (const v1beta1::DeviceSpec& node : edits.devices()) {
        nodes.push_back(node.host_path() + " at " + node.container_path() + " " +
                        node.permissions());
    }
    return nodes;
}

TEST_F(Allocate, WritesAGrantThatAnyUserReadsAndMountsItWithStandIns) {
    const mode_t umask_before = umask(077);
    serve(inventory_of(3, 4, 1));
    umask(umask_before);
    const auto edits = must(
        kubelet.allocate(kTd, {"0000:02:00.0-td-3", "0000:00:00.0-td-1", "0000:02:00.0-td-0"}));

    const Path grant = state().grants() / list_directory(state().grants()).at(0);
    EXPECT_THAT(mounts_of(edits),
                ElementsAre(grant.native() + " at /run/verbshare/grants/mlx5-td ro",
                            "/dev/null at /dev/infiniband/uverbs0 ro",
                            "/dev/null at /dev/infiniband/uverbs2 ro"));
    EXPECT_THAT(nodes_of(edits), IsEmpty());
    EXPECT_THAT(edits.envs(), IsEmpty());
    EXPECT_EQ(std::filesystem::status(grant).permissions(), perms(0755));
    EXPECT_EQ(std::filesystem::status(grant / kGrantRecordFile).permissions(), perms(0444));
    const pb::GrantRecord record = record_of(edits);
    EXPECT_EQ(record.resource(), kTd);
    EXPECT_EQ(record.pool(), "mlx5");
    EXPECT_THAT(record.units(),
                ElementsAre("0000:00:00.0-td-1", "0000:02:00.0-td-0", "0000:02:00.0-td-3"));
}

TEST_F(Allocate, AddsWhatTheConfigAsksForAndBothKindsAgree) {
    pb::Inventory inventory = inventory_of(1, 4, 1);
    inventory.set_pod_files("0.1.0-abc");
    for (pb::Resource& resource : *inventory.mutable_resources()) {
        resource.set_real_device_node(true);
        resource.set_rdma_cm(true);
        resource.add_env()->set_name("SYSFS_PATH");
        resource.mutable_env(0)->set_value("/sim/sys");
        resource.add_mounts()->set_host_path("/run/sim");
        resource.mutable_mounts(0)->set_container_path("/sim");
    }
    serve(inventory);
    const auto edits =
        must(pods.admit({"both", {{.limits = {{kTd, 1}, {kVar, 1}}}}})).containers[0].edits;

    const std::string files = state().pod_files() / "0.1.0-abc";
    EXPECT_THAT(mounts_of(edits),
                ElementsAre(HasSubstr(" at /run/verbshare/grants/mlx5-td ro"),
                            files + "/bin at /run/verbshare/bin ro",
                            files + "/lib at /run/verbshare/lib ro", "/run/sim at /sim rw",
                            HasSubstr(" at /run/verbshare/grants/mlx5-var ro")));
    EXPECT_THAT(nodes_of(edits),
                ElementsAre("/dev/infiniband/uverbs0 at /dev/infiniband/uverbs0 rw",
                            "/dev/infiniband/rdma_cm at /dev/infiniband/rdma_cm rw"));
    EXPECT_EQ(edits.envs().at("SYSFS_PATH"), "/sim/sys");
    EXPECT_EQ(record_of(edits).pod_files(), "0.1.0-abc");
}

TEST_F(Allocate, AMovedKubeletRootAndARelativeStateDirStillGiveHostPaths) {
    publish(inventory_of(1, 4, 0));
    plugin = std::make_unique<PluginProcess>(
        Command{"env", "-C", scratch().path(), program("verbshare-plugin"), "--state-dir=./state/",
                "--device-plugin-dir=device-plugins", "--metrics-address=127.0.0.1:0",
                "--pod-resources-socket=elsewhere/pod-resources/kubelet.sock"});
    must(kubelet.await(kTd));
    const Path grant = must(kubelet.allocate(kTd, {kUnit})).mounts(0).host_path();
    EXPECT_EQ(grant.parent_path(), std::filesystem::canonical(state().grants()));
}

TEST_F(Allocate, BadIdsGetAClearErrorAndNoGrant) {
    serve(inventory_of(1, 4, 1));
    const std::vector<std::pair<Ids, std::string>> cases{
        {{kUnit, "0000:00:00.0-td-4"}, "unknown device ID 0000:00:00.0-td-4"},
        {{"0000:09:00.0-td-0"}, "unknown device ID 0000:09:00.0-td-0"},
        {{"0000:00:00.0-var-0"}, "rdma/mlx5-td does not list it"},
        {{kUnit, "0000:00:00.0-td-1", kUnit}, "0000:00:00.0-td-0 is repeated"},
        {{"../../etc-td-0"}, "is not a device ID"},
        {{"0000:00:00.0-td-00"}, "is not a device ID"},
        {{std::string(100000, 'x')}, "is not a device ID"},
        {{}, "names no device ID"}};
    for (const auto& [ids, message] : cases) {
        const auto refused = kubelet.allocate(kTd, ids);
        EXPECT_EQ(refused.code(), EINVAL) << message;
        EXPECT_THAT(message_of(refused), HasSubstr(message));
    }
    EXPECT_THAT(message_of(kubelet.pre_start(kTd, {kUnit, kUnit})), HasSubstr("is repeated"));
    EXPECT_THAT(message_of(kubelet.pre_start(kTd, {})), HasSubstr("names no device ID"));
    EXPECT_THAT(message_of(kubelet.prefer(kTd, {kUnit}, {}, 2)), HasSubstr("cannot choose 2"));
    EXPECT_THAT(message_of(kubelet.prefer(kTd, {kUnit}, {}, -1)), HasSubstr("cannot choose -1"));

    v1beta1::AllocateRequest second_is_bad;
    second_is_bad.add_container_requests()->add_devices_ids(kUnit);
    second_is_bad.add_container_requests()->add_devices_ids("nonsense");
    EXPECT_EQ(kubelet.call(kTd, "Allocate", second_is_bad.SerializeAsString()).code(), EINVAL);
    EXPECT_THAT(list_directory(state().grants()), IsEmpty());
    must(kubelet.allocate(kTd, {kUnit}));
    EXPECT_TRUE(eventually([&] {
        return plugin->metric(R"(verbshare_kubelet_calls_total{method="Allocate",)"
                              R"(resource="rdma/mlx5-td",result="error"})") == cases.size() + 1;
    }));
}

TEST_F(Allocate, MalformedAndOversizedMessagesAreRefused) {
    serve(inventory_of(1, 4, 0));
    for (const char* method : {"Allocate", "GetPreferredAllocation", "PreStartContainer"}) {
        EXPECT_EQ(kubelet.call(kTd, method, "\x0a\xff\xff").code(), EIO) << method;
    }
    EXPECT_THAT(message_of(kubelet.call(kTd, "Allocate", std::string(9 << 20, '\0'))),
                HasSubstr("larger than max"));
    EXPECT_EQ(kubelet.call(kTd, "Deallocate", "").code(), ENOSYS);
    must(kubelet.allocate(kTd, {kUnit}));
}

TEST_F(Allocate, GrantsGetYoungerAcrossARestartWithTheClockSetBack) {
    pb::GrantRecord from_the_future;
    const int64_t tomorrow = (std::chrono::system_clock::now() + 24h).time_since_epoch() / 1ns;
    from_the_future.set_allocated_unix_nanos(tomorrow);
    scratch().write("state/grants/earlier/record", encode_state(from_the_future));
    scratch().write("state/grants/torn/record", "VSST");
    int64_t previous = tomorrow;
    for (int run = 0; run < 3; ++run) {
        serve(inventory_of(1, 4, 0));
        for (int grant = 0; grant < 10; ++grant) {
            const int64_t time =
                record_of(must(kubelet.allocate(kTd, {kUnit}))).allocated_unix_nanos();
            EXPECT_GT(time, std::exchange(previous, time));
        }
    }
    EXPECT_THAT(list_directory(state().grants()), SizeIs(32));
}

TEST_F(Allocate, StaleDraftsAreClearedAndLostOnesReplaced) {
    const Path stale = scratch().write("state/drafts/stale/record", "half");
    serve(inventory_of(1, 4, 0));
    EXPECT_FALSE(exists(stale.parent_path()));
    for (const std::string& name : list_directory(state().drafts())) {
        remove_tree(state().drafts() / name);
    }
    EXPECT_THAT(record_of(must(kubelet.allocate(kTd, {kUnit}))).units(), ElementsAre(kUnit));
}

TEST_F(Allocate, PackFillsADeviceAndSpreadTakesTurns) {
    for (const pb::Placement placement : {pb::PLACEMENT_PACK, pb::PLACEMENT_SPREAD}) {
        serve(inventory_of(4, 8, 4, placement));
        std::set<std::string> used;
        for (const char* name : {"a", "b", "c", "d"}) {
            const Pod pod = must(pods.admit({name, {{.limits = {{kTd, 2}, {kVar, 1}}}}}));
            EXPECT_THAT(devices_of(pod.containers[0]), SizeIs(1));
            used.merge(devices_of(pod.containers[0]));
        }
        EXPECT_THAT(used, SizeIs(placement == pb::PLACEMENT_PACK ? 1 : 4));
        for (const char* name : {"a", "b", "c", "d"}) {
            pods.remove(name);
        }
    }
}

TEST_F(Allocate, BothKindsShareADeviceWhicheverIsFirstEvenWithOneVarEach) {
    using Mode = Kubelet::PodResources;
    for (const Mode mode : {Mode::kServed, Mode::kRefused, Mode::kAbsent}) {
        kubelet.set_pod_resources(mode);
        serve(inventory_of(4, 16, 1));
        Container container{.limits = {{kTd, 2}, {kVar, 1}}};
        for (const char* name : {"a", "b", "c", "d"}) {
            const Pod pod = must(pods.admit({name, {container}}));
            EXPECT_THAT(devices_of(pod.containers[0]), SizeIs(1)) << name;
            std::ranges::reverse(container.limits);
        }
        for (const char* name : {"a", "b", "c", "d"}) {
            pods.remove(name);
        }
    }
}

TEST_F(Allocate, AContainerDoesNotFollowTheOneJustBeforeItToADeviceWithNoRoom) {
    serve(inventory_of(2, 16, 1));
    const Container only_a_var{.name = "var", .limits = {{kVar, 1}}};
    Container both{.limits = {{kTd, 4}, {kVar, 1}}};
    for (int order = 0; order < 2; ++order) {
        must(pods.admit({"first", {only_a_var}}));
        EXPECT_THAT(devices_of(must(pods.admit({"second", {both}})).containers[0]), SizeIs(1));
        pods.remove("first");
        pods.remove("second");
        const Pod one_pod = must(pods.admit({"one", {only_a_var, both}}));
        EXPECT_THAT(devices_of(one_pod.containers[1]), SizeIs(1));
        pods.remove("one");
        std::ranges::reverse(both.limits);
    }
}

}  // namespace
}  // namespace verbshare::test
