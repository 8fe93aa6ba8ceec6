#include <gmock/gmock.h>

#include "plugin/allocation/grant_tracker.h"
#include "plugin/allocation/inventory.h"
#include "plugin/kubelet/messages.h"
#include "proto/container_edits.h"
#include "tests/support/checks.h"
#include "tests/support/node.h"

namespace verbshare::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const std::string kAddress = "0000:00:10.0";
const std::vector<std::string> kTdUnits{kAddress + "-td-1", kAddress + "-td-2"};
const std::vector<std::string> kVarUnits{kAddress + "-var-0"};

Path releases_folder() {
    return source_dir() / "tests/compatibility";
}

std::vector<std::string> releases() {
    std::vector<std::string> names = list_directory(releases_folder());
    std::erase_if(names, [](auto& name) { return !is_directory(releases_folder() / name); });
    return names;
}

// What the kubelet is told.
std::vector<std::string> listing_of(const pb::Inventory& inventory) {
    std::vector<std::string> lines;
    for (const pb::Resource& resource : inventory.resources()) {
        const auto list = plugin::list_units(inventory, resource.name());
        for (const v1beta1::Device& device : list.devices()) {
            lines.push_back(resource.name() + " " + device.id() + " " + device.health());
        }
    }
    return lines;
}

// A node whose agent has stopped, with the state directory of an earlier release.
class Release : public testing::TestWithParam<std::string> {
protected:
    Release() {
        node_.agent().stop();
        remove_tree(node_.state().inventory());
        copy(folder_ / "state", node_.state().root, std::filesystem::copy_options::recursive);
        for (const std::string& name : list_directory(node_.state().grants())) {
            grants_.push_back(node_.state().grants() / name);
        }
    }

    Command client() const {
        Command command{test_program("client-" + GetParam())};
        command.insert(command.end(), grants_.begin(), grants_.end());
        return command;
    }

    // Three ways to spoil a state file, each with what the log must say of it.
    static std::vector<std::pair<std::string, std::string>> spoiled(const Path& file) {
        const std::string sound = must(read_file(file, kMaxStateFileSize));
        std::string newer = sound;
        newer[4] = kStateFormat + 1;
        return {{sound.substr(0, sound.size() - 5), "torn or damaged"},
                {R"({"Data": {"PodDeviceEntries": null}})", "not a verbshare state file"},
                {newer, "run the release that wrote it"}};
    }

    const Path folder_ = releases_folder() / GetParam();
    Node node_{
        {.nics = {"--devices", "2"}, .config = must(read_file(folder_ / "config.yaml", 1 << 20))}};
    std::vector<Path> grants_;
};

TEST_P(Release, PluginServesTheKubeletFromTheOldState) {
    const pb::Inventory inventory = node_.inventory();
    must(plugin::check_inventory(inventory));
    const std::vector<std::string> listing = listing_of(inventory);
    EXPECT_EQ(listing.size(), 10);
    EXPECT_THAT(listing, Contains("rdma/mlx5-td " + kTdUnits[0] + " Healthy"));
    EXPECT_THAT(listing, Contains("rdma/mlx5-var 0000:00:11.0-var-0 Unhealthy"));

    const pb::Resource& resource = inventory.resources(0);
    EXPECT_EQ(resource.placement(), pb::PLACEMENT_SPREAD);
    const auto units =
        must(plugin::parse_listed_units({kTdUnits.begin(), kTdUnits.end()}, resource));
    const auto edits = container_edits(resource, units, "/grant", "");
    EXPECT_EQ(edits.envs().at("GREETING"), "hello");
    EXPECT_EQ(edits.mounts(1).host_path(), "/opt/data");
    EXPECT_EQ(edits.mounts(1).container_path(), "/data");
    EXPECT_TRUE(edits.mounts(1).read_only());
    EXPECT_EQ(edits.mounts(2).container_path(), "/dev/infiniband/uverbs0");

    pb::GrantRecord old;
    must(read_state(grants_.at(0) / kGrantRecordFile, old));
    EXPECT_THAT(old.pod_files(), testing::StartsWith(GetParam()));
    EXPECT_EQ(old.pod_files(), inventory.pod_files());
    EXPECT_GT(old.allocated_unix_nanos(), 1'700'000'000'000'000'000);

    // The old start files tell the next pod's grant from that of a later container of this one.
    plugin::GrantTracker tracker(node_.state());
    must(tracker.load(Clock::now()));
    pb::GrantRecord next = old;
    next.set_allocated_unix_nanos(tracker.youngest_unix_nanos() + 1);
    tracker.add("next", next, Clock::now());
    EXPECT_THAT(list_directory(node_.state().over()),
                testing::ElementsAre(grants_.at(0).filename().native()));
}

TEST_P(Release, AgentKeepsTheUnitsThePauseAndTheGrants) {
    const std::vector<std::string> before = listing_of(node_.inventory());
    node_.start_agent();
    EXPECT_EQ(listing_of(node_.inventory()), before);
    must(node_.start(kTdUnits, kVarUnits));
    const pb::Status status = node_.status();
    EXPECT_EQ(status.devices(1).fault().reason(), "paused");
    ASSERT_EQ(status.leases_size(), 1);
    EXPECT_EQ(status.leases(0).page_quota(), 3);
    EXPECT_THAT(list_directory(node_.state().set_aside()), IsEmpty());
}

TEST_P(Release, TheSavedStartsAreRead) {
    for (const Path& grant : grants_) {
        pb::GrantRecord record;
        pb::GrantStart start;
        must(read_state(grant / kGrantRecordFile, record));
        must(read_state(grant / kGrantStartFile, start));
        EXPECT_EQ(start.youngest_unix_nanos(), record.allocated_unix_nanos());
    }
}

TEST_P(Release, OldClientOpensALeaseAndHandsItBackForTodaysLibraryToJoin) {
    node_.start_agent();
    Process old(client(), node_.environment());
    ASSERT_TRUE(old.says(kAddress + " mlx5_0 uverbs0: 2 TD units, 3 pages, 1 VARs\n"))
        << old.output();
    node_.start_agent();
    ASSERT_TRUE(old.says("handed back\n")) << old.output();
    pb::LeaseStatus lease;
    ASSERT_TRUE(
        eventually([&] { return (lease = node_.status().leases().at(0)).pages_used() > 0; }));
    EXPECT_EQ(lease.pages_used(), 1);
    EXPECT_EQ(lease.vars_used(), 1);
    EXPECT_THAT(lease.findings(), IsEmpty());

    const Outcome joined = run({test_program("program-" + GetParam())}, node_.container(grants_));
    EXPECT_EQ(joined.status, 0) << joined.output;
    EXPECT_EQ(node_.status().leases().at(0).id(), lease.id());
    old.close_input();
    EXPECT_EQ(old.wait(), 0);
    EXPECT_TRUE(eventually([this] { return node_.at_rest(); }));
}

TEST_P(Release, OldClientCanReadARefusal) {
    node_.start_agent();
    grants_ = {node_.allocate({"0000:00:11.0-td-0"})};
    ASSERT_EQ(node_.start({"0000:00:11.0-td-0"}).code(), EBUSY);
    EXPECT_THAT(run(client(), node_.environment()).output,
                HasSubstr("refused with errno 16: 0000:00:11.0: paused"));
}

TEST_P(Release, OldProgramRunsOnTodaysLibrary) {
    node_.start_agent();
    const Outcome outcome = run({test_program("program-" + GetParam())}, node_.container(grants_));
    EXPECT_EQ(outcome.status, 0);
    EXPECT_EQ(outcome.output, kAddress + " mlx5_0: 2 TD units, 3 pages, 1 VARs\n");
}

TEST_P(Release, BadGrantsAreReportedAndSetAsideAndTheOthersLoad) {
    const auto bad = spoiled(grants_.at(0) / kGrantRecordFile);
    for (size_t i = 0; i < bad.size(); ++i) {
        // One sorts before the sound grants, and the others among or after them.
        const Path grant = node_.state().grants() / std::string(32, "08f"[i]);
        must(make_directory(grant, 0755));
        must(replace_file(grant / kGrantRecordFile, bad[i].first, 0444));
    }
    node_.start_agent();
    must(node_.start(kTdUnits));
    must(node_.start(kVarUnits));
    EXPECT_THAT(node_.problems(), Contains(HasSubstr("set aside (3")));

    const std::vector<std::string> aside = list_directory(node_.state().set_aside());
    ASSERT_EQ(aside.size(), bad.size());
    for (size_t i = 0; i < bad.size(); ++i) {
        EXPECT_EQ(must(read_file(node_.state().set_aside() / aside[i] / kGrantRecordFile, 4096)),
                  bad[i].first);
        EXPECT_THAT(node_.agent().output(), HasSubstr(bad[i].second));
    }
}

TEST_P(Release, ABadInventoryIsReportedSetAsideAndMadeAgain) {
    for (const auto& [bytes, complaint] : spoiled(node_.state().inventory())) {
        node_.agent().stop();
        remove_tree(node_.state().set_aside());
        must(replace_file(node_.state().inventory(), bytes, 0600));
        node_.start_agent();
        EXPECT_THAT(node_.agent().output(), HasSubstr(complaint));
        EXPECT_THAT(list_directory(node_.state().set_aside()), ElementsAre(HasSubstr("inventory")));
        EXPECT_EQ(listing_of(node_.inventory()).size(), 10);
        must(node_.start(kTdUnits, kVarUnits));
    }
}

INSTANTIATE_TEST_SUITE_P(Frozen, Release, testing::ValuesIn(releases()));

}  // namespace
}  // namespace verbshare::test
