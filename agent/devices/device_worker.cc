#include "agent/devices/device_worker.h"

namespace verbshare {
namespace {

using namespace std::chrono_literals;

// Upkeep that jobs have kept out for this long gets a short turn of its own.
constexpr Clock::duration kUpkeepPatience = 100ms;
constexpr Clock::duration kOverdueTurn = 10ms;

}  // namespace

DeviceWorker::DeviceWorker(EventLoop& loop, const std::string& address, Observer observer)
    : loop_(loop), observer_(std::move(observer)), shared_(std::make_shared<Shared>(address)) {}

DeviceWorker::Queued DeviceWorker::enqueue(Job job) {
    auto queued = std::make_shared<Job>(std::move(job));
    std::erase_if(queue_, [](const auto& earlier) { return earlier.expired(); });
    queue_.push_back(queued);
    shared_->job_waits = true;
    run_next();
    return queued;
}

void DeviceWorker::cut_in(std::function<void(const DeviceState&)> work) {
    shared_->job_waits = true;
    worker_.post([shared = shared_, work = std::move(work)] { work(shared->state); });
}

void DeviceWorker::request_upkeep() {
    if (!upkeep_wanted_since_) upkeep_wanted_since_ = Clock::now();
    run_next();
}

// The grant that was served longest ago is next, so a busy container delays a quiet one by one job.
std::shared_ptr<DeviceWorker::Job> DeviceWorker::take_next() {
    static uint64_t turns = 0;
    std::erase_if(queue_, [](const auto& job) { return job.expired(); });
    const auto next = std::ranges::min_element(queue_, {}, [](const auto& queued) {
        const std::shared_ptr<Job> job = queued.lock();
        return job->grant ? job->grant->last_served + 1 : 0;
    });
    if (next == queue_.end()) return nullptr;
    std::shared_ptr<Job> job = next->lock();
    queue_.erase(next);
    if (job->grant) job->grant->last_served = ++turns;
    return job;
}

void DeviceWorker::run_next() {
    if (running_) return;
    const bool overdue =
        upkeep_wanted_since_ && Clock::now() - *upkeep_wanted_since_ > kUpkeepPatience;
    const std::shared_ptr<Job> job = overdue ? nullptr : take_next();
    shared_->job_waits = !queue_.empty();
    if (job) return run(std::exchange(job->work, nullptr), job);
    if (!std::exchange(upkeep_wanted_since_, std::nullopt)) return;
    run(
        [shared = shared_.get(), overdue](DeviceState& state) {
            const Clock::time_point earliest_end = Clock::now() + (overdue ? kOverdueTurn : 0ms);
            const auto interrupt = [&] {
                return shared->job_waits && Clock::now() >= earliest_end;
            };
            // Sweeps and drains can each take seconds, so they take turns.
            const auto for_one_turn = [&] {
                return [&, end = Clock::now() + kUpkeepPatience] {
                    return interrupt() || Clock::now() >= end;
                };
            };
            state.book.sweep_leases(for_one_turn());
            state.book.settle(for_one_turn());
            if (!interrupt()) state.book.audit_leases(Clock::now(), interrupt);
        },
        {});
}

void DeviceWorker::run(std::function<void(DeviceState&)> work, const std::weak_ptr<Job>& job) {
    running_ = true;
    shared_->begun = false;
    watch(shared_->state.nic.progress(), 0);
    worker_.post([this, &loop = loop_, shared = shared_, work = std::move(work), job]() mutable {
        shared->begun = true;
        work(shared->state);
        work = nullptr;  // what it holds of a pod's is let go of before anyone is answered
        loop.post([this, job, report = std::make_shared<LeaseReport>(shared->state.book.report())] {
            finish(job, std::move(*report));
        });
    });
}

// It counts as running to the end, so that the next job is chosen among those that this one caused.
void DeviceWorker::finish(const std::weak_ptr<Job>& job, LeaseReport report) {
    watchdog_.reset();
    set_hung(false);
    observer_.reported(std::move(report));
    if (const std::shared_ptr<Job> wanted = job.lock(); wanted && wanted->done) wanted->done();
    running_ = false;
    run_next();
}

void DeviceWorker::watch(uint64_t progress, int stalled_seconds) {
    watchdog_ = loop_.after(1s, [this, progress, stalled_seconds] {
        const uint64_t now = shared_->state.nic.progress();
        const int stalled = now == progress ? std::min(stalled_seconds + 1, kHungAfterSeconds) : 0;
        watch(now, stalled);
        set_hung(stalled == kHungAfterSeconds);
    });
}

void DeviceWorker::set_hung(bool hung) {
    if (std::exchange(hung_, hung) != hung) observer_.hung_changed();
}

}  // namespace verbshare
