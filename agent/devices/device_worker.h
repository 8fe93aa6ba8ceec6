#pragma once

#include "agent/leases/lease_book.h"
#include "agent/leases/uverbs_nic.h"
#include "agent/worker.h"

namespace verbshare {

// What only a device's own worker touches.
struct DeviceState {
    explicit DeviceState(const std::string& address) : book(nic, {.address = address}) {}

    UverbsNic nic;
    LeaseBook book;
};

// Runs every call to one device away from the event loop, so that if it hangs the others go on.
//
// Jobs wait here, on the loop, and not in the Worker. So one that is no longer wanted costs
// nothing, and a hung device has no backlog when it recovers. The agent's own jobs go first, then
// the grants' in turn, and then the upkeep, which gives way to them all.
class DeviceWorker {
public:
    // How long the driver may leave one call unanswered.
    static constexpr int kHungAfterSeconds = 5;

    // Dropping it cancels a job that has not begun, and its `done` in any case.
    using Queued = std::shared_ptr<void>;

    struct Observer {
        // After each job, before the job's own `done`.
        std::function<void(LeaseReport)> reported;
        std::function<void()> hung_changed;
    };

    DeviceWorker(EventLoop& loop, const std::string& address, Observer observer);

    // Runs `work` on the worker, then `done` on the loop with its result.
    template <typename Work, typename Then>
    [[nodiscard]] Queued submit(Work work, Then done, GrantPtr for_grant = nullptr) {
        auto result = std::make_shared<std::optional<std::invoke_result_t<Work, DeviceState&>>>();
        return enqueue(
            {[result, work = std::move(work)](DeviceState& state) { result->emplace(work(state)); },
             [result, done = std::move(done)] { done(std::move(**result)); },
             std::move(for_grant)});
    }
    [[nodiscard]] Queued submit(std::function<void(DeviceState&)> work) {
        return enqueue({std::move(work)});
    }
    // Runs `work` as soon as the running job has ended, for a caller that holds up the loop.
    void cut_in(std::function<void(const DeviceState&)> work);
    // Has the book swept, settled and audited. Calls that come before it begins are one.
    void request_upkeep();

    // It must be idle when it is destroyed.
    bool idle() const { return !running_; }
    bool hung() const { return hung_; }
    // Whether a hang is the system's refusal of a thread, and not the device's.
    bool lacks_thread() const { return running_ && !shared_->begun; }

private:
    struct Job {
        std::function<void(DeviceState&)> work;
        std::function<void()> done;
        GrantPtr grant;
    };
    struct Shared {
        explicit Shared(const std::string& address) : state(address) {}

        DeviceState state;
        std::atomic<bool> begun;
        std::atomic<bool> job_waits;
    };

    Queued enqueue(Job job);
    std::shared_ptr<Job> take_next();
    void run_next();
    void run(std::function<void(DeviceState&)> work, const std::weak_ptr<Job>& job);
    void finish(const std::weak_ptr<Job>& job, LeaseReport report);
    void watch(uint64_t progress, int stalled_seconds);
    void set_hung(bool hung);

    EventLoop& loop_;
    Observer observer_;
    std::shared_ptr<Shared> shared_;
    Worker worker_{Worker::Kind::kPrompt};
    std::vector<std::weak_ptr<Job>> queue_;
    std::optional<Clock::time_point> upkeep_wanted_since_;
    bool running_ = false;
    EventLoop::Subscription watchdog_;
    bool hung_ = false;
};

}  // namespace verbshare
