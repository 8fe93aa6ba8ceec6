#include "native/lease/agent_watcher.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include <csignal>

#include "native/lease/clock.h"

namespace verbshare::lease {
namespace {

constexpr int kLongestPauseMs = 500;
constexpr int kMostSkippedPauses = 120;
// The default of 8 MiB would all be locked in a program that calls mlockall.
constexpr size_t kStackBytes = 256 << 10;

// The program's signals are for the program's threads.
int create_quiet_thread(pthread_t* thread, void* (*run)(void*), void* argument) {
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, kStackBytes);
    int code = pthread_create(thread, &attributes, run, argument);
    // The program's thread-local variables come out of the stack, and may not fit.
    if (code == EINVAL) code = pthread_create(thread, nullptr, run, argument);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    return code;
}

bool is_transient(int code) {
    return code == EAGAIN || code == EMFILE || code == ENFILE || code == ENOMEM ||
           code == ENOBUFS || code == ETOOMANYREFS;
}

}  // namespace

AgentWatcher::~AgentWatcher() {
    if (!started_ || origin_.inherited()) return;
    eventfd_write(stop_.get(), 1);
    pthread_join(thread_, nullptr);
}

Result<> AgentWatcher::start(Fd connection) {
    connection_ = std::move(connection);
    return start_thread();
}

void AgentWatcher::resume_after_fork() {
    // After a failure, the next call tries again.
    if (origin_.inherited() && intact()) static_cast<void>(start_thread());
}

// Of the files that the fds name. A later open may get the same records and tables at the same
// numbers, but never the same connection.
uint64_t AgentWatcher::fingerprint() const {
    uint64_t hash = 0;
    const auto add = [&](int fd) {
        struct stat status {};
        fstat(fd, &status);
        for (const uint64_t part : {uint64_t{status.st_dev}, uint64_t{status.st_ino}}) {
            hash = (hash ^ part) * 0x9e3779b97f4a7c15 + 1;
        }
    };
    add(connection_.get());
    add(stop_.get());
    for (uint32_t index = 0; index < grants_.size(); ++index) {
        add(grants_.record(index));
    }
    for (uint32_t index = 0; index < devices_.size(); ++index) {
        add(devices_[index].table_file.get());
        add(devices_[index].owners_file.get());
    }
    return hash;
}

Result<> AgentWatcher::start_thread() {
    Fd stop(eventfd(0, EFD_CLOEXEC));
    if (!stop) return fail_errno("cannot start the lease's thread");
    stop_ = std::move(stop);
    fingerprint_ = fingerprint();
    const auto entry = [](void* self) -> void* {
        pthread_setname_np(pthread_self(), "verbshare");
        static_cast<AgentWatcher*>(self)->run();
        return nullptr;
    };
    if (const int code = create_quiet_thread(&thread_, entry, this); code != 0) {
        return fail(code, "cannot start the lease's thread: ", describe_errno(code))
            .with_fix("raise the container's limit of processes");
    }
    started_ = true;
    origin_ = Origin();
    return {};
}

void AgentWatcher::run() {
    while (sleep(connection_.get(), -1) == Wake::kHangUp && reconnect()) {
    }
}

// False if the lease was closed first.
bool AgentWatcher::reconnect() {
    Backoff backoff(kLongestPauseMs);
    // An agent that has refused is asked again, since its device may have been busy, but seldom.
    std::optional<uint64_t> refused_by;
    int pauses_to_skip = 0;
    int penalty = 1;
    while (sleep(-1, backoff.next_ms()) == Wake::kTimeout) {
        const uint64_t agent = grants_.socket_identity();
        if (agent == refused_by && pauses_to_skip > 0) {
            --pauses_to_skip;
            continue;
        }
        auto connection = hand_back(grants_, devices_, stop_.get());
        if (connection) {
            const ProcessLock lock;
            if (!intact()) return false;
            connection_ = std::move(*connection);
            fingerprint_ = fingerprint();
            return true;
        }
        if (is_transient(connection.code())) continue;
        refused_by = agent;
        pauses_to_skip = penalty = std::min(2 * penalty, kMostSkippedPauses);
    }
    return false;
}

AgentWatcher::Wake AgentWatcher::sleep(int connection, int timeout_ms) const {
    std::array<pollfd, 2> watched{{{stop_.get(), POLLIN}, {connection, POLLRDHUP}}};
    const int ready = TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), timeout_ms));
    // Only this thread changes the fds while it runs, so it needs no lock to look at them.
    if (ready < 0 || watched[0].revents != 0 || !intact()) return Wake::kStop;
    return ready == 0 ? Wake::kTimeout : Wake::kHangUp;
}

}  // namespace verbshare::lease
