#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "base/fd.h"

namespace verbshare {

using Clock = std::chrono::steady_clock;

// Runs callbacks on one thread, and sleeps when there are none. Only post() is for other threads.
class EventLoop {
public:
    using Callback = std::function<void()>;

    // Dropping it cancels the watch or timer, from inside its own callback too. It must go before
    // its loop does, and before its fd is closed.
    using Subscription = std::shared_ptr<void>;

    static Result<std::unique_ptr<EventLoop>> create();

    // Called for as long as `fd` is ready, hung up or in error. One watch for each fd.
    [[nodiscard]] Result<Subscription> when_readable(int fd, Callback callback);
    [[nodiscard]] Result<Subscription> when_writable(int fd, Callback callback);
    // Called once.
    [[nodiscard]] Subscription after(Clock::duration delay, Callback callback);
    void post(Callback callback);

    // Makes SIGTERM and SIGINT stop the loop. Call it before the first thread starts.
    Result<> stop_on_signals();

    void run();
    void stop() { stopped_ = true; }

private:
    EventLoop() = default;
    Result<Subscription> watch(int fd, uint32_t events, Callback callback);
    int timeout_ms() const;
    void run_timers();
    void run_posted();

    Fd epoll_;
    Fd wakeup_;
    Fd signals_;
    bool stopped_ = false;
    uint64_t last_id_ = 0;
    std::unordered_map<uint64_t, std::shared_ptr<Callback>> watches_;
    std::map<std::pair<Clock::time_point, uint64_t>, Callback> timers_;
    std::mutex posted_mutex_;
    std::vector<Callback> posted_;
    std::vector<Subscription> own_watches_;
};

}  // namespace verbshare
