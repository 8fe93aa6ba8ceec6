// A holder through restarts of the agent and resets of the device.
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include <poll.h>

#include "tests/device/holder.h"

namespace verbshare::test {
namespace {

using Restarts = HolderTest;

TEST_F(Restarts, NewProcessesJoinAfterEachRestartOfTheAgent) {
    const Environment container = node->new_container(2);
    const Lease lease = open_in(container);
    const Buffer buffer = buffer_with(lease, "from before");
    const Token token = Lease::export_buffer(buffer);
    for (const int signal : {SIGKILL, SIGTERM, SIGKILL}) {
        node->agent().stop(signal);
        const Td td = lease.alloc_td();
        EXPECT_TRUE(moves_data(lease, td->pd));
        const pid_t waiting = start_child([&] {
            const Lease joined = open_in(container);
            EXPECT_EQ(text_of(joined.import_buffer(token)), "from before");
            EXPECT_EQ(take_all_tds(joined).size(), tds_per_page());
        });
        node->start_agent();
        EXPECT_EQ(wait_for(waiting), 0);
    }
}

TEST_F(Restarts, AChildWhoseParentHasGoneHandsTheLeaseBack) {
    const Environment container = node->new_container(1);
    Lease lease = open_in(container);
    const uint32_t pd_number = lease.device().pd_number;
    const pid_t child = start_child([&] {
        raise(SIGSTOP);
        EXPECT_EQ(open_in(container).device().pd_number, pd_number);
    });
    waitpid(child, nullptr, WUNTRACED);
    lease.close();
    node->start_agent();
    kill(child, SIGCONT);
    EXPECT_EQ(wait_for(child), 0);
}

TEST_F(Restarts, AnOpenSaysSoWhileNoHolderHandsTheLeaseBack) {
    const Environment container = node->new_container(1);
    const pid_t child = start_child([&] {
        const Lease lease = open_in(container);
        raise(SIGSTOP);
        pause();
    });
    waitpid(child, nullptr, WUNTRACED);
    node->start_agent();
    verbshare_open_attr impatient = attr_for(container);
    impatient.timeout_ms = 300;
    EXPECT_TRUE(refuses(EBUSY, "has handed the lease back", [&] { Lease::open(impatient); }));
    kill(child, SIGCONT);
    EXPECT_TRUE(open_in(container).alloc_td());
    kill(child, SIGKILL);
    wait_for(child);
}

// These have a rig to themselves, because the real driver survives only one crash a minute.
class ScarceResets : public HolderTest {
protected:
    void SetUp() override {
        HolderTest::SetUp();
        if (nic && !nic->emulated()) GTEST_SKIP() << "a card is not reset by a test";
    }
    void TearDown() override { node.reset(); }

    // Until the agent has seen the device again, an open says that it is away.
    static Lease open_when_back(const Environment& container) {
        Lease lease;
        eventually([&] { return !refuses(EIO, "", [&] { lease = open_in(container); }); });
        return lease ? std::move(lease) : open_in(container);
    }
};

bool reports_fatal_event(ibv_context* context) {
    pollfd events{context->async_fd, POLLIN};
    ibv_async_event event{};
    while (poll(&events, 1, 60000) == 1 && ibv_get_async_event(context, &event) == 0) {
        ibv_ack_async_event(&event);
        if (event.event_type == IBV_EVENT_DEVICE_FATAL) return true;
    }
    return false;
}

TEST_F(ScarceResets, AHolderLearnsOfACrashReleasesEverythingAndOpensAFreshLease) {
#ifdef __SANITIZE_ADDRESS__
    const __lsan::ScopedDisabler libmlx5_keeps_what_a_dead_device_will_not_destroy;
#endif
    const Environment container = node->new_container(2, 1);
    Process hello({program("verbshare-hello"), "--threads", "1", "--hold"}, container);
    ASSERT_TRUE(hello.says("holding")) << hello.output();
    Lease lease = open_in(container);
    Td td = lease.alloc_td();
    Var var = lease.map_var(0);
    Buffer buffer = lease.alloc_buffer(1);
    std::optional<Queue> queue(td->pd);
    const Token token = Lease::export_var(var);

    nic->fault("fatal");
    EXPECT_TRUE(reports_fatal_event(lease.device().context));
    EXPECT_TRUE(eventually([&] { return verbshare_check(&lease.device()) == -EIO; }));
    EXPECT_TRUE(refuses(EIO, "was reset", [&] { lease.alloc_td(); }));
    EXPECT_TRUE(refuses(EIO, "was reset", [&] { lease.map_var(0); }));
    EXPECT_TRUE(refuses(EIO, "was reset", [&] { lease.alloc_buffer(1); }));
    EXPECT_EQ(hello.wait(), 1) << hello.output();

    // The dead lease is still open here.
    const Lease fresh = open_when_back(container);
    EXPECT_TRUE(refuses(ESTALE, "another lease", [&] { fresh.import_var(token); }));
    const std::vector<Td> tds = take_all_tds(fresh);
    ASSERT_EQ(tds.size(), 3 * tds_per_page());

    // A new agent gets only the lease that works.
    node->start_agent();
    EXPECT_TRUE(open_in(container).import_var(Lease::export_var(fresh.map_var(0))));

    queue.reset();  // the kernel refuses, so libmlx5 keeps the QP
    td.reset();
    var.reset();
    buffer.reset();
    lease.close();
    EXPECT_TRUE(moves_data(fresh, tds[0]->pd));
}

TEST_F(ScarceResets, AStandInThatARenumberingLeftStaleSaysToRecreateThePod) {
    if (!may_mount()) GTEST_SKIP() << "hiding the device node needs CAP_SYS_ADMIN";
    const pb::Status status = node->status();
    if (status.devices().size() < 2) GTEST_SKIP() << "needs two devices";
    const Nic other(status.devices(1).name());
    const Environment container = node->new_container(1);
    const Path old_node = nic->node();
    const auto rebind = [](const Nic& first, const Nic& second) {
        for (const char* fault : {"unbind", "bind"}) {
            first.fault(fault);
            second.fault(fault);
        }
        return eventually([&] { return first.bound() && second.bound(); });
    };
    ASSERT_TRUE(rebind(other, *nic));
    ASSERT_NE(nic->node(), old_node);

    // A recreated pod has a stand-in with the new number.
    EXPECT_EQ(0, in_child([&] {
                  ASSERT_TRUE(see_only_stand_in(nic->node()));
                  const Lease lease = open_when_back(container);
                  EXPECT_EQ(lease.device().address, nic->address());
                  EXPECT_TRUE(moves_data(lease, lease.alloc_td()->pd));
              }));
    EXPECT_EQ(0, in_child([&] {
                  ASSERT_TRUE(see_only_stand_in(old_node));
                  EXPECT_TRUE(refuses(ENODEV, "recreate the pod", [&] { open_in(container); }));
              }));
}

}  // namespace
}  // namespace verbshare::test
