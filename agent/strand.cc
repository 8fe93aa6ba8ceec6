#include "agent/strand.h"

#include <condition_variable>
#include <deque>
#include <system_error>
#include <thread>

#include "base/host/log.h"

namespace verbshare {

struct Strand::Queue {
    std::mutex mutex;
    std::condition_variable posted;
    std::deque<std::function<void()>> jobs;
    bool has_thread = false;

    void work() {
        constexpr std::chrono::seconds kLinger{1};
        std::unique_lock lock(mutex);
        while (posted.wait_for(lock, kLinger, [this] { return !jobs.empty(); })) {
            std::function<void()> job = std::move(jobs.front());
            jobs.pop_front();
            lock.unlock();
            job();
            job = nullptr;
            lock.lock();
        }
        has_thread = false;
    }
};

Strand::Strand() : queue_(std::make_shared<Queue>()) {}

void Strand::post(std::function<void()> job) {
    {
        const std::lock_guard lock(queue_->mutex);
        queue_->jobs.push_back(std::move(job));
    }
    queue_->posted.notify_one();
    revive();
}

void Strand::revive() {
    const std::lock_guard lock(queue_->mutex);
    if (queue_->has_thread || queue_->jobs.empty()) return;
    try {
        std::thread([queue = queue_] { queue->work(); }).detach();
        queue_->has_thread = true;
    } catch (const std::system_error& error) {
        log::error("cannot start a thread; raise the agent's limit of pids",
                   {{"error", error.what()}});
    }
}

}  // namespace verbshare
