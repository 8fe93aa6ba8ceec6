#include "agent/server/fd_closer.h"

#include <csignal>
#include <ctime>

namespace verbshare {
namespace {

// While it lives, signals this thread every few milliseconds. That ends the wait of a socket with
// SO_LINGER, which could otherwise keep a dead pod's holds queued behind it for as long as it
// liked.
class Interruptions {
public:
    Interruptions() {
        struct sigaction action {};
        action.sa_handler = [](int) {};
        action.sa_flags = SA_RESTART;
        sigaction(SIGURG, &action, nullptr);
        sigevent event{};
        event.sigev_notify = SIGEV_THREAD_ID;
        event.sigev_signo = SIGURG;
        event._sigev_un._tid = gettid();
        armed_ = timer_create(CLOCK_MONOTONIC, &event, &timer_) == 0;
        constexpr timespec kPeriod{.tv_nsec = 5'000'000};
        const itimerspec schedule{kPeriod, kPeriod};
        if (armed_) timer_settime(timer_, 0, &schedule, nullptr);
    }
    Interruptions(const Interruptions&) = delete;
    ~Interruptions() {
        if (armed_) timer_delete(timer_);
    }

private:
    timer_t timer_{};
    bool armed_ = false;
};

}  // namespace

void FdCloser::dispose(std::vector<Fd> fds) {
    std::erase_if(fds, [](const Fd& fd) { return !fd; });
    if (fds.empty()) return;
    worker_.post([held = held_, fds = std::make_shared<std::vector<Fd>>(std::move(fds))] {
        const Interruptions interruptions;
        for (Fd& fd : *fds) {
            fd.reset();
            --*held;
        }
    });
}

void FdCloser::dispose(Fd fd) {
    std::vector<Fd> one;
    one.push_back(std::move(fd));
    dispose(std::move(one));
}

ReceivedFds::~ReceivedFds() {
    closer.uncount(records.size());
    closer.dispose(std::move(unchecked));
}

}  // namespace verbshare
