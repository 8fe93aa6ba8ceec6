// Holders and agents of 0.1.0, which keep no records, beside today's.
#include "tests/owners/verbs_process.h"

namespace verbshare::test {
namespace {

using uverbs::Object;

// A second container, whose lease only the test's processes hold.
class Mixed : public OwnersTest {
protected:
    void SetUp() override {
        OwnersTest::SetUp();
        if (IsSkipped()) return;
        holding.reset();
        node->forget_containers();
        container = node->new_container(6, 1);
        for (const std::string& name : list_directory(container.at("VERBSHARE_GRANTS"))) {
            grants_.push_back(canonical(Path(container.at("VERBSHARE_GRANTS")) / name));
            // The same grant, but for a socket that the test can point elsewhere.
            create_directories(copies_ / name);
            create_symlink(grants_.back() / "record", copies_ / name / "record");
        }
        starter.emplace(container);
    }

    void hold() {
        holding = must(lease::Holding::open({container.at("VERBSHARE_GRANTS").c_str()}));
    }

    void point_copies_at(const Path& socket) {
        for (const std::string& name : list_directory(copies_.path())) {
            remove(copies_ / name / "socket");
            create_symlink(socket, copies_ / name / "socket");
        }
    }

    // A process of today's library dies with one PD recorded and the next half made.
    void expect_only_recorded_objects_swept() {
        const size_t before = count(Object::kPd);
        VerbsProcess victim = start();
        const int context = victim.make("context");
        make_one_of_each(victim, context);
        victim.die_in(sentence("make 1 pd", context), 1);
        EXPECT_TRUE(eventually([&] { return is_swept(); }));
        EXPECT_EQ(count(Object::kPd), before);
    }

    std::vector<Path> grants_;
    TempDir copies_;
    TempDir sockets_;
};

TEST_F(Mixed, AnOldHoldersObjectsAreLeftAndItsSiblingsAreSweptAcrossUpgrades) {
    Process old({test_program("client-0.1.0"), grants_[0], grants_[1]});
    ASSERT_TRUE(old.says("1 VARs\n")) << old.output();
    node->start_agent();
    ASSERT_TRUE(old.says("handed back\n")) << old.output();
    hold();
    must(uverbs::alloc_pd(device().uverbs.get()));  // as the old holder would
    expect_only_recorded_objects_swept();
    // Now either may hand the lease back first.
    node->start_agent();
    ASSERT_TRUE(old.says("handed back\nhanded back\n")) << old.output();
    VerbsProcess worker = start();
    const int context = worker.make("context");
    make_one_of_each(worker, context);
    worker.kill();
    EXPECT_TRUE(eventually([&] { return count(Object::kQp) == 0 && count(Object::kPd) == 2; }));
}

TEST_F(Mixed, AnOldHolderThatJoinsLaterIsNoticed) {
    hold();
    EXPECT_FALSE(wire::has_unrecorded_holder(device().owners_file.get()));
    Process old({test_program("client-0.1.0"), grants_[0], grants_[1]});
    ASSERT_TRUE(old.says("1 VARs\n")) << old.output();
    must(uverbs::alloc_pd(device().uverbs.get()));
    expect_only_recorded_objects_swept();
}

TEST_F(Mixed, TodaysLibraryRunsOnAnOldAgentAndOutlastsItsUpgrade) {
    Process old_agent({test_program("agent-0.1.0"), sockets_ / "old", grants_[0] / "socket"});
    ASSERT_TRUE(old_agent.says("listening"));
    point_copies_at(sockets_ / "old");
    VerbsStarter early({{"VERBSHARE_GRANTS", copies_.path()}});
    VerbsProcess process = early.start();
    const int context = process.make("context");
    const int pd = process.make("pd", context);
    const int mr = process.make("mr", pd);
    const int queue = process.make("queue", pd);
    EXPECT_THAT(old_agent.output(), testing::HasSubstr("answered"));

    point_copies_at(grants_[0] / "socket");
    node->start_agent();
    hold();
    expect_only_recorded_objects_swept();
    process.does("write", queue, mr, process.does("address-and-key", mr));
}

TEST_F(Mixed, TodaysLibraryHandsItsLeaseBackToAnOldAgent) {
    point_copies_at(grants_[0] / "socket");
    const lease::HoldingRef early = must(lease::Holding::open({copies_.path().c_str()}));
    Process old_agent({test_program("agent-0.1.0"), sockets_ / "old", grants_[0] / "socket"});
    ASSERT_TRUE(old_agent.says("listening"));
    point_copies_at(sockets_ / "old");
    node->start_agent();
    ASSERT_TRUE(old_agent.says("refused a surplus fd\n")) << old_agent.output();
    ASSERT_TRUE(old_agent.says("answered with errno 0\n")) << old_agent.output();
    hold();
    EXPECT_EQ(device().header().lease_id, early->devices()[0].header().lease_id);
    EXPECT_TRUE(wire::has_unrecorded_holder(early->devices()[0].owners_file.get()));
}

// The stand-ins above are what CI has. This takes the release itself, built.
TEST_F(Mixed, APodOfTheRealReleaseRunsThroughAnUpgradeAndARollback) {
    const char* release = getenv("VERBSHARE_RELEASE_BUILD");
    if (release == nullptr) GTEST_SKIP() << "set VERBSHARE_RELEASE_BUILD to a build of 0.1.0";
    const Command old_command{Path(release) / "bin/verbshare-agent", "--state-dir",
                              node->state().root, "--config", node->scratch() / "config.yaml"};
    node->agent().stop();
    std::optional<Process> old_agent(std::in_place, old_command);
    VerbsStarter old_starter(container, release);
    std::vector<VerbsProcess> pod;
    const auto join_and_check = [&](VerbsStarter& library) {
        VerbsProcess& joined = pod.emplace_back(library.start());
        for (const char* object : {"0 context", "1 pd 0", "2 mr 1", "3 queue 1"}) {
            joined.does("make", object);
        }
        for (VerbsProcess& process : pod) {
            process.does("write 3 2", process.does("address-and-key 2"));
        }
    };
    // A program may bring its own library, under either preload.
    const auto check_libraries = [&] {
        for (const Path& library : {Path(release), build_dir()}) {
            for (const Path& preload : {Path(release), build_dir()}) {
                Environment environment = container;
                environment["LD_LIBRARY_PATH"] = library / "lib";
                VerbsStarter own_starter(environment, preload);
                VerbsProcess process = own_starter.start();
                for (const char* kind : {"library-context", "context"}) {
                    const int pd = process.make("pd", process.make(kind));
                    const int mr = process.make("mr", pd);
                    process.does("write", process.make("queue", pd), mr,
                                 process.does("address-and-key", mr));
                }
            }
        }
    };
    join_and_check(old_starter);
    join_and_check(*starter);
    check_libraries();

    old_agent.reset();
    node->start_agent();
    hold();
    join_and_check(*starter);
    expect_only_recorded_objects_swept();
    join_and_check(old_starter);
    check_libraries();

    // Only holders with an owners file are left to hand the lease back.
    pod.pop_back();
    pod[0].kill();
    pod[1].kill();
    node->agent().stop();
    old_agent.emplace(old_command);
    VerbsProcess last = start();
    last.make("queue", last.make("pd", last.make("context")));
    pod[2].does("write 3 2", pod[2].does("address-and-key 2"));
    check_libraries();
}

}  // namespace
}  // namespace verbshare::test
