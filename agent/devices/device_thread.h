#pragma once

#include <deque>

#include "agent/leases/lease_book.h"
#include "agent/leases/uverbs_nic.h"
#include "agent/strand.h"
#include "base/host/event_loop.h"

namespace verbshare {

// What only a device's own thread touches.
struct DeviceState {
    explicit DeviceState(const std::string& address) : book(nic, {.address = address}) {}

    UverbsNic nic;
    LeaseBook book;
};

// Runs every call to one device away from the event loop, so that if it hangs the others go on.
class DeviceThread {
public:
    // How long the driver may leave one call unanswered.
    static constexpr int kHungAfterSeconds = 5;

    struct Observer {
        // After each job, before the job's own `done`.
        std::function<void(LeaseReport)> reported;
        std::function<void()> hung_changed;
    };

    DeviceThread(EventLoop& loop, const std::string& address, Observer observer);

    // Runs `job` on the device's thread, then `done` on the loop.
    void submit(std::function<void(DeviceState&)> job, std::function<void()> done = {});

    // The same, passing the job's result to `done`.
    template <typename Job, typename Done>
    void ask(Job job, Done done) {
        auto slot = std::make_shared<std::optional<std::invoke_result_t<Job, DeviceState&>>>();
        submit([slot, job = std::move(job)](DeviceState& state) { slot->emplace(job(state)); },
               [slot, done = std::move(done)] { done(std::move(**slot)); });
    }

    // It must be idle when it is destroyed.
    bool idle() const { return waiting_.empty(); }
    bool hung() const { return hung_; }

private:
    void finish(LeaseReport report);
    void watch(uint64_t progress, int stalled_seconds);
    void set_hung(bool hung);

    EventLoop& loop_;
    Observer observer_;
    std::shared_ptr<DeviceState> state_;
    Strand strand_;
    std::deque<std::function<void()>> waiting_;  // the `done` of each job that was submitted
    EventLoop::Subscription watchdog_;
    bool hung_ = false;
};

}  // namespace verbshare
