#include "base/host/event_loop.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include <csignal>

namespace verbshare {

Result<std::unique_ptr<EventLoop>> EventLoop::create() {
    std::unique_ptr<EventLoop> loop(new EventLoop);
    loop->epoll_.reset(epoll_create1(EPOLL_CLOEXEC));
    if (!loop->epoll_) return fail_errno("cannot make an event loop");
    loop->wakeup_.reset(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!loop->wakeup_) return fail_errno("cannot make an event loop");
    auto watch =
        loop->when_readable(loop->wakeup_.get(), [self = loop.get()] { self->run_posted(); });
    if (!watch) return watch.error();
    loop->own_watches_.push_back(*watch);
    return loop;
}

Result<EventLoop::Subscription> EventLoop::when_readable(int fd, Callback callback) {
    return watch(fd, EPOLLIN, std::move(callback));
}

Result<EventLoop::Subscription> EventLoop::when_writable(int fd, Callback callback) {
    return watch(fd, EPOLLOUT, std::move(callback));
}

Result<EventLoop::Subscription> EventLoop::watch(int fd, uint32_t events, Callback callback) {
    const uint64_t id = ++last_id_;
    epoll_event event{.events = events, .data = {.u64 = id}};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) return fail_errno("epoll_ctl");
    watches_[id] = std::make_shared<Callback>(std::move(callback));
    return Subscription(this, [this, fd, id](void*) {
        epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
        // Extracted first, because the callback may own other subscriptions.
        const auto cancelled = watches_.extract(id);
    });
}

EventLoop::Subscription EventLoop::after(Clock::duration delay, Callback callback) {
    const std::pair key(Clock::now() + delay, ++last_id_);
    timers_[key] = std::move(callback);
    return {this, [this, key](void*) { const auto cancelled = timers_.extract(key); }};
}

void EventLoop::post(Callback callback) {
    const std::lock_guard lock(posted_mutex_);
    posted_.push_back(std::move(callback));
    eventfd_write(wakeup_.get(), 1);
}

Result<> EventLoop::stop_on_signals() {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    sigaddset(&set, SIGINT);
    pthread_sigmask(SIG_BLOCK, &set, nullptr);
    signals_.reset(signalfd(-1, &set, SFD_CLOEXEC));
    if (!signals_) return fail_errno("signalfd");
    auto watch = when_readable(signals_.get(), [this] { stop(); });
    if (!watch) return watch.error();
    own_watches_.push_back(*watch);
    return {};
}

void EventLoop::run() {
    std::array<epoll_event, 64> events{};
    while (!stopped_) {
        const int count = epoll_wait(epoll_.get(), events.data(), events.size(), timeout_ms());
        for (int i = 0; i < count; ++i) {
            const auto found = watches_.find(events[i].data.u64);
            if (found == watches_.end()) continue;
            const std::shared_ptr<Callback> kept_while_it_runs = found->second;
            (*kept_while_it_runs)();
        }
        run_timers();
    }
}

int EventLoop::timeout_ms() const {
    if (timers_.empty()) return -1;
    const auto left = timers_.begin()->first.first - Clock::now();
    return static_cast<int>(
        std::max<int64_t>(0, std::chrono::ceil<std::chrono::milliseconds>(left).count()));
}

void EventLoop::run_timers() {
    const auto now = Clock::now();
    while (!timers_.empty() && timers_.begin()->first.first <= now) {
        timers_.extract(timers_.begin()).mapped()();
    }
}

void EventLoop::run_posted() {
    eventfd_t ignored = 0;
    eventfd_read(wakeup_.get(), &ignored);
    std::vector<Callback> due;
    {
        const std::lock_guard lock(posted_mutex_);
        due.swap(posted_);
    }
    for (const Callback& callback : due) {
        callback();
    }
}

}  // namespace verbshare
