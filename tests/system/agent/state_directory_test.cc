// Somebody removes or replaces what is in the state directory.

#include "tests/system/agent/simulated_node.h"

namespace verbshare::test {
namespace {

namespace fs = std::filesystem;

class Cleaner : public SimulatedNode {
protected:
    // Every file and directory, relative to the root.
    std::set<Path> tree() const {
        std::set<Path> paths;
        std::error_code ignored;
        for (fs::recursive_directory_iterator at(node.state().root, ignored), end; at != end;
             at.increment(ignored)) {
            // Only the plugin knows what to write in that one.
            if (at->path().filename() != kGrantStartFile)
                paths.insert(at->path().lexically_relative(node.state().root));
        }
        return paths;
    }
};

TEST_F(Cleaner, UnderARunningAgentLosesNothing) {
    const Environment container = node.new_container(2);
    ScriptedHolder holder(container);
    holder.does({"open", "start-traffic"});
    const std::set<Path> whole = tree();
    for (const Path& path : whole) {
        SCOPED_TRACE(path);
        std::error_code refilled;
        fs::remove_all(node.state().root / path, refilled);
        // The agent notices that at once, and the others within its period.
        fs::remove(node.state().inventory());
        ASSERT_TRUE(eventually([&] { return tree() == whole; })) << testing::PrintToString(tree());
        ASSERT_EQ(ScriptedHolder(container).does({"open"}).ask("pd-number"),
                  holder.ask("pd-number"));
    }
    EXPECT_TRUE(holder.traffic_goes_on());
    EXPECT_TRUE(node.moves_data(tds(2, 2)));
    EXPECT_THAT(
        run({program("verbshare-agent"), "--state-dir", node.state().root}, sim.environment())
            .output,
        HasSubstr("another agent"));
}

TEST_F(Cleaner, OfAGrantsSocketAloneIsNoticedInTime) {
    const Path grant = node.allocate(tds(0, 1));
    must(node.start(tds(0, 1)));
    fs::remove(grant / "socket");
    ScriptedHolder(node.container({grant})).does({"open"});
}

TEST_F(Cleaner, UnderAStoppedAgentLetsTheNextOneStart) {
    for (const std::string& name : list_directory(node.state().root)) {
        SCOPED_TRACE(name);
        node.agent().stop();
        remove_tree(node.state().root / name);
        node.start_agent();
        EXPECT_TRUE(node.moves_data(tds(0, 1)));
    }
}

TEST_F(Cleaner, ThatLeavesAFileInTheWayBreaksTheNodeUntilItGoes) {
    auto plugin = must(ControlClient::connect(node.state()));
    pb::Request next_inventory;
    next_inventory.mutable_inventory()->set_wait(true);
    const auto broken = [&] {
        return must(plugin.call(next_inventory, std::chrono::seconds(60))).inventory().broken();
    };
    EXPECT_EQ(broken(), "");

    kill(node.agent().pid(), SIGSTOP);
    fs::remove(node.state().grants());
    node.scratch().write("state/grants", "");
    kill(node.agent().pid(), SIGCONT);
    EXPECT_THAT(broken(), HasSubstr(node.state().grants()));
    EXPECT_THAT(node.problems(), testing::Contains(HasSubstr(node.state().grants())));

    fs::remove(node.state().grants());
    EXPECT_EQ(broken(), "");
    EXPECT_TRUE(node.moves_data(tds(0, 1)));
}

TEST_F(Cleaner, ThatKeepsThePodFilesFromComingBackBreaksTheNode) {
    node.status();
    const Path files = node.state().pod_files() / node.inventory().pod_files();
    kill(node.agent().pid(), SIGSTOP);
    fs::remove_all(files);
    must(replace_file(files, "", 0755));
    kill(node.agent().pid(), SIGCONT);
    EXPECT_TRUE(node.agent().says("state directory broken"));
    fs::remove(files);
    EXPECT_TRUE(node.agent().says("state directory mended"));
    EXPECT_TRUE(fs::exists(files / "bin/verbshare"));
}

TEST(ReplacedStateDirectory, EndsTheAgentWhichTouchesNothingOfItsSuccessors) {
    for (const bool moved : {true, false}) {
        Node node;
        node.new_container(1);
        Process& old_agent = node.agent();
        kill(old_agent.pid(), SIGSTOP);
        moved ? fs::rename(node.state().root, node.scratch() / "old")
              : remove_tree(node.state().root);
        const Path config = node.scratch().write(
            "small.yaml", "pools: [{resourceName: next, threadDomains: 1, vars: 0}]");
        Process successor(
            {program("verbshare-agent"), "--state-dir", node.state().root, "--config", config},
            node.environment());
        ASSERT_TRUE(successor.says("agent ready")) << successor.output();

        kill(old_agent.pid(), SIGCONT);
        EXPECT_EQ(old_agent.wait(), 1);
        EXPECT_THAT(old_agent.output(), HasSubstr("was removed or replaced"));
        EXPECT_EQ(node.status().pools(0).name(), "next");
        EXPECT_EQ(node.inventory().resources(0).pool(), "next");
        EXPECT_THAT(list_directory(node.state().grants()), testing::IsEmpty());
    }
}

}  // namespace
}  // namespace verbshare::test
