#include "agent/memlock/memlock_hook.h"

#include <yaml-cpp/yaml.h>

#include "proto/problem.h"
#include "tests/unit/agent/granting.h"

namespace verbshare::test {
namespace {

class MemlockFiles : public Granting {
protected:
    MemlockFiles() { node_.write("image/hook", "release 1"); }

    // A new agent, whose pool mlx5 has this limit and whose pool plain has none.
    void start(std::optional<uint64_t> limit) {
        hook_.emplace(Config{.pools = {{.name = "mlx5", .memlock = limit}, {.name = "plain"}}},
                      paths_);
    }

    // As "pool device".
    std::vector<std::string> offered() {
        pb::Inventory inventory;
        for (const char* pool : {"mlx5", "mlx5", "plain"}) {
            inventory.add_resources()->set_pool(pool);
        }
        hook_->offer(inventory);
        std::vector<std::string> names;
        for (const pb::Resource& resource : inventory.resources()) {
            for (const std::string& name : resource.cdi_devices()) {
                names.push_back(resource.pool() + " " + name);
            }
        }
        return names;
    }

    // "raised", "unknown", or the problem.
    std::string verdict(const Grants& grants = {}) const {
        pb::Status status;
        status.add_pools()->set_name("mlx5");
        hook_->describe(status, grants);
        if (status.has_memlock_hook()) return sentence_of(status.memlock_hook());
        return status.pools(0).memlock_raised() ? "raised" : "unknown";
    }

    // Of a container that has run, and was allocated that long from now.
    GrantPtr opened_grant(std::chrono::hours from_now) {
        GrantPtr made = grant({"0000:3b:00.0-td-0"});
        made->pool = "mlx5";
        made->opened = true;
        stamp(made->directory / kGrantRecordFile, from_now);
        return made;
    }

    void hook_runs(std::chrono::hours from_now, const char* outcome) {
        stamp(node_.write("hook/limits/4096", outcome), from_now);
    }

    static void stamp(const Path& path, std::chrono::hours from_now) {
        std::filesystem::last_write_time(path, std::chrono::file_clock::now() + from_now);
    }

    std::string program() const { return must(read_file(paths_.hook_dir / kName, 100)); }

    static constexpr const char* kName = MemlockHook::kProgram;
    TempDir node_;
    MemlockHook::Paths paths_{.source = node_ / "image/hook",
                              .state_dir = node_ / "state",
                              .hook_dir = node_ / "hook",
                              .cdi_dir = node_ / "run/cdi"};
    std::optional<MemlockHook> hook_;
};

TEST_F(MemlockFiles, WithoutTheKeyNothingIsWrittenOrOffered) {
    start(std::nullopt);
    hook_->mend();
    EXPECT_THAT(offered(), IsEmpty());
    EXPECT_THAT(list_directory(node_.path()), ElementsAre("image"));
}

TEST_F(MemlockFiles, TheOfferedDeviceRunsTheHookWhateverIsInItsPath) {
    paths_.hook_dir = node_ / "a \"hook\": [#\\\n";
    start(4096);
    EXPECT_THAT(offered(),
                ElementsAre("mlx5 verbshare/memlock=4096", "mlx5 verbshare/memlock=4096"));
    const YAML::Node spec = YAML::LoadFile(paths_.cdi_dir / "verbshare-memlock-4096.yaml");
    EXPECT_EQ(spec["kind"].Scalar() + "=" + spec["devices"][0]["name"].Scalar(),
              "verbshare/memlock=4096");
    const YAML::Node hook = spec["devices"][0]["containerEdits"]["hooks"][0];
    EXPECT_EQ(hook["path"].Scalar(), paths_.hook_dir / kName);
    EXPECT_THAT(hook["args"].as<std::vector<std::string>>(),
                ElementsAre(kName, "4096", (paths_.hook_dir / "limits/4096").native()));
    EXPECT_EQ(program(), "release 1");
}

TEST_F(MemlockFiles, EarlierLimitsKeepTheirSpecsThroughARebootAndAnUpgrade) {
    start(4096);
    remove_tree(node_ / "run");
    node_.write("image/hook", "release 2");
    start(kUnlimitedMemlock);
    const auto both =
        ElementsAre("verbshare-memlock-18446744073709551615.yaml", "verbshare-memlock-4096.yaml");
    EXPECT_THAT(list_directory(paths_.cdi_dir), both);
    EXPECT_EQ(program(), "release 2");

    start(std::nullopt);
    EXPECT_THAT(offered(), IsEmpty());
    EXPECT_THAT(list_directory(paths_.cdi_dir), both);
    EXPECT_EQ(program(), "release 2");
}

TEST_F(MemlockFiles, WhatIsRemovedOrTornIsPutBack) {
    start(4096);
    const Path spec = paths_.cdi_dir / "verbshare-memlock-4096.yaml";
    const std::string text = must(read_file(spec, 4096));
    remove_tree(paths_.hook_dir);
    node_.write(spec, "");
    hook_->mend();
    EXPECT_EQ(must(read_file(spec, 4096)), text);
    EXPECT_EQ(program(), "release 1");

    must(replace_file(paths_.hook_dir / kName, "rel", 0500));
    hook_->mend();
    EXPECT_EQ(program(), "release 1");
}

TEST_F(MemlockFiles, NoDeviceIsNamedUntilAllIsInPlace) {
    node_.write("run", "a file in the way");
    start(4096);
    EXPECT_THAT(offered(), IsEmpty());
    EXPECT_THAT(verdict(), testing::ContainsRegex("not installed: .*run/cdi.*; make .* writable"));
    remove_tree(node_ / "run");
    hook_->mend();
    EXPECT_EQ(offered().size(), 2);

    remove_tree(node_ / "image");
    remove_tree(paths_.hook_dir);
    hook_->mend();
    EXPECT_THAT(offered(), IsEmpty());
    EXPECT_THAT(verdict(), HasSubstr("; install verbshare-memlock-hook beside"));
}

TEST_F(MemlockFiles, ADirectoryThatOthersCanWriteIsRefused) {
    must(make_directory(node_ / "state", 0700));
    must(make_directory(node_ / "open", 0777));
    std::filesystem::create_directory_symlink("state", node_ / "link");
    const MemlockHook::Paths sound = paths_;
    for (const auto& [directory, problem] :
         std::map<Path, std::string>{{node_ / "state/below", "is in the state directory"},
                                     {node_ / "link/below", "is in the state directory"},
                                     {node_ / "open", "another user can write"},
                                     {"", "start the agent with --hook-dir and --cdi-dir"}}) {
        for (Path* which : {&paths_.hook_dir, &paths_.cdi_dir}) {
            paths_ = sound;
            *which = directory;
            start(4096);
            EXPECT_THAT(offered(), IsEmpty());
            EXPECT_THAT(verdict(), HasSubstr(problem));
        }
    }
    EXPECT_THAT(list_directory(node_ / "state"), IsEmpty());
    EXPECT_THAT(list_directory(node_ / "open"), IsEmpty());
}

TEST_F(MemlockFiles, CdiIsOffOnlyIfAContainerThatHadTheDeviceRanWithoutTheHook) {
    start(4096);
    offered();
    const GrantPtr before_the_offer = opened_grant(-1h);
    const GrantPtr not_started = opened_grant(1h);
    not_started->opened = false;
    const GrantPtr of_a_run = opened_grant(1h);
    of_a_run->run = "name";
    const GrantPtr of_another_pool = opened_grant(1h);
    of_another_pool->pool = "plain";
    EXPECT_EQ(verdict({before_the_offer, not_started, of_a_run, of_another_pool}), "unknown");

    const GrantPtr first = opened_grant(1h);
    EXPECT_THAT(verdict({first}), HasSubstr("CDI is off"));
    hook_runs(2h, "000");
    EXPECT_EQ(verdict({first}), "raised");
    const GrantPtr second = opened_grant(3h);
    EXPECT_THAT(verdict({second, first}), HasSubstr("CDI is off"));
    hook_runs(4h, "001");
    EXPECT_THAT(verdict({second, first}), HasSubstr("CAP_SYS_RESOURCE"));
}

}  // namespace
}  // namespace verbshare::test
