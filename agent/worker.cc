#include "agent/worker.h"

#include <pthread.h>

#include <condition_variable>
#include <list>
#include <thread>

#include "base/host/log.h"

namespace verbshare {

struct Worker::Queue {
    Kind kind;
    std::list<std::function<void()>> jobs;
    bool scheduled = false;  // it waits for a thread, or has one
};

namespace {

constexpr std::chrono::seconds kThreadLinger{1};
constexpr std::chrono::milliseconds kStuckAfter{20};

// The threads of one kind of Worker.
struct Threads {
    std::list<std::shared_ptr<Worker::Queue>> waiting;
    std::condition_variable has_work;
    size_t count = 0;
    size_t idle = 0;
    bool progressed = false;  // since the supervisor last looked
    bool refused = false;

    bool too_few() const { return waiting.size() > idle; }
};

struct Pool {
    std::mutex mutex;
    Threads prompt;
    Threads background;
    std::condition_variable needs_supervisor;
};

// Never destroyed, since threads may be at work when the process ends.
Pool& pool() {
    static Pool& instance = *new Pool;
    return instance;
}

int start_thread(void* (*run)(void*), void* argument) {
    pthread_t thread{};
    const int code = pthread_create(&thread, nullptr, run, argument);
    if (code == 0) pthread_detach(thread);
    return code;
}

void* run_jobs(void* argument) {
    Threads& threads = *static_cast<Threads*>(argument);
    std::unique_lock lock(pool().mutex);
    while (
        threads.has_work.wait_for(lock, kThreadLinger, [&] { return !threads.waiting.empty(); })) {
        const std::shared_ptr<Worker::Queue> queue = std::move(threads.waiting.front());
        threads.waiting.pop_front();
        threads.progressed = true;
        --threads.idle;
        std::function<void()> job = std::move(queue->jobs.front());
        queue->jobs.pop_front();
        lock.unlock();
        job();
        job = nullptr;
        lock.lock();
        ++threads.idle;
        queue->scheduled = !queue->jobs.empty();
        if (queue->scheduled) threads.waiting.push_back(queue);
    }
    --threads.idle;
    --threads.count;
    return nullptr;
}

void add_thread(Threads& threads) {
    const int code = start_thread(run_jobs, &threads);
    if (!std::exchange(threads.refused, code != 0) && code != 0) {
        log::error("cannot start a thread; raise the agent's limit of pids",
                   {{"error", describe_errno(code)}});
    }
    if (code != 0) return;
    ++threads.count;
    ++threads.idle;
}

void* supervise(void*) {
    Pool& all = pool();
    std::unique_lock lock(all.mutex);
    while (true) {
        all.needs_supervisor.wait(lock,
                                  [&] { return all.prompt.too_few() || all.background.too_few(); });
        all.background.progressed = false;
        lock.unlock();
        std::this_thread::sleep_for(kStuckAfter);
        lock.lock();
        if (all.prompt.too_few()) add_thread(all.prompt);
        if (all.background.too_few() && !all.background.progressed) add_thread(all.background);
    }
}

}  // namespace

Result<> Worker::start_supervisor() {
    const int code = start_thread(supervise, nullptr);
    if (code == 0) return {};
    return fail(code, "cannot start a thread: ", describe_errno(code))
        .with_fix("raise the agent's limit of pids");
}

Worker::Worker(Kind kind) : queue_(std::make_shared<Queue>(Queue{kind})) {}

void Worker::post(std::function<void()> job) const {
    const bool prompt = queue_->kind == Kind::kPrompt;
    Threads& threads = prompt ? pool().prompt : pool().background;
    const std::lock_guard lock(pool().mutex);
    queue_->jobs.push_back(std::move(job));
    if (std::exchange(queue_->scheduled, true)) return;
    threads.waiting.push_back(queue_);
    if (threads.too_few() && (prompt || threads.count == 0)) add_thread(threads);
    threads.has_work.notify_one();
    if (threads.too_few()) pool().needs_supervisor.notify_one();
}

}  // namespace verbshare
