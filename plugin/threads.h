#pragma once

#include <condition_variable>
#include <future>
#include <thread>

#include "base/host/event_loop.h"

// The loop owns the plugin's state, and never waits for the kubelet or the agent. Whatever must
// wait does so on another thread, and reaches that state through on_loop().
namespace verbshare::plugin {

// Runs `work` on the loop, and waits for its result. So a thread has one piece of work queued.
template <typename Work>
auto on_loop(EventLoop& loop, Work work) {
    const auto task = std::make_shared<std::packaged_task<decltype(work())()>>(std::move(work));
    auto result = task->get_future();
    loop.post([task] { (*task)(); });
    return result.get();
}

inline Result<> start_thread(std::function<void()> work) {
    try {
        std::thread(std::move(work)).detach();
        return {};
    } catch (const std::system_error& error) {
        return fail(EAGAIN, "cannot start a thread: ", error.what())
            .with_fix("raise the plugin's limit on processes");
    }
}

// A thread that runs one job again and again, until the process ends.
class Repeater {
public:
    // `job` is told whether wake() cut its pause short, and returns the next pause.
    Result<> start(std::function<Clock::duration(bool woken)> job) {
        return start_thread([this, job = std::move(job)] {
            for (bool woken = false;;) {
                const Clock::duration pause = job(woken);
                std::unique_lock lock(mutex_);
                changed_.wait_for(lock, pause, [this] { return woken_; });
                woken = std::exchange(woken_, false);
            }
        });
    }

    // The job runs once more, however often this is called meanwhile.
    void wake() {
        const std::lock_guard lock(mutex_);
        woken_ = true;
        changed_.notify_one();
    }

private:
    std::mutex mutex_;
    std::condition_variable changed_;
    bool woken_ = false;
};

}  // namespace verbshare::plugin
