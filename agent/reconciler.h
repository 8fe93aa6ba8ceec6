#pragma once

#include <list>

#include "agent/reports/accounts.h"
#include "agent/server/grant_socket.h"

namespace verbshare {

struct Agent;

// The one place that draws the consequences of a change in grants, devices or leases: which grants
// end, what is missing from the state directory, what is to be reserved, and the inventory.
class Reconciler {
public:
    explicit Reconciler(Agent& agent) : the_(agent) {}

    // Carries on from what an earlier agent left, whose inventory stands until every device has
    // been tried. It serves until the loop is stopped, and then removes the sockets.
    Result<> serve();

    void run();
    // Changes that come close together are dealt with once.
    void run_soon();
    // Learns of every grant that has been written so far.
    void catch_up();
    // Runs now, and looks at all of the state directory.
    void check_directory();
    // Makes sure that a container can start with these grants.
    Result<> mend(const Grants& grants);

    // Calls `then` as soon as `condition` holds, now or after a run, unless the result is dropped.
    [[nodiscard]] std::shared_ptr<void> when(std::function<bool()> condition,
                                             std::function<void()> then);

    bool ready() const { return ready_; }
    const pb::Inventory& inventory() const { return inventory_; }
    // Grows when the inventory changes.
    uint64_t inventory_version() const { return inventory_version_; }
    // What cannot be put back in the state directory.
    const std::optional<Error>& broken() const { return broken_; }
    // Why it has stopped the loop, if it has.
    const Result<>& outcome() const { return outcome_; }

private:
    struct Waiter {
        std::function<bool()> condition;
        std::function<void()> then;
    };

    bool keeps_directory();
    void retire_grants();
    Result<> mend_directory();
    void publish(const std::vector<Account>& accounts);
    Result<> save(const pb::Inventory& inventory);
    void wake_waiters();

    Agent& the_;
    std::map<GrantPtr, GrantSocket> sockets_;
    std::list<std::weak_ptr<Waiter>> waiters_;
    pb::Inventory inventory_;
    uint64_t inventory_version_ = 0;
    std::string saved_;
    Result<> mended_;
    std::optional<Error> broken_;
    Result<> outcome_;
    bool ready_ = false;
    Clock::time_point next_check_;
    EventLoop::Subscription grant_watch_;
    EventLoop::Subscription soon_;
    EventLoop::Subscription later_;
};

}  // namespace verbshare
