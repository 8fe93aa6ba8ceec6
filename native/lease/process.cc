#include "native/lease/process.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <utility>

namespace verbshare::lease {
namespace {

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t fork_gate = PTHREAD_MUTEX_INITIALIZER;
std::atomic<uint32_t> unforkable = 0;
thread_local bool holds_mutex = false;
thread_local uint32_t unforkable_depth = 0;
Unlocked* waits = nullptr;  // under the mutex
uint64_t forks = 0;         // changes only in a new child, which has one thread

void lock() {
    pthread_mutex_lock(&mutex);
    holds_mutex = true;
}

void unlock() {
    holds_mutex = false;
    pthread_mutex_unlock(&mutex);
}

void before_fork() {
    const Uncancellable uncancellable;
    pthread_mutex_lock(&fork_gate);
    while (unforkable != 0) {
        usleep(100);
    }
    lock();
}

void after_fork() {
    unlock();
    pthread_mutex_unlock(&fork_gate);
}

void enter_child() {
    ++forks;
    Unlocked::close_all_in_child();
    after_fork();
}

}  // namespace

void watch_forks() {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, [] { pthread_atfork(before_fork, after_fork, enter_child); });
}

Unforkable::Unforkable() {
    if (unforkable_depth++ != 0) return;
    watch_forks();
    pthread_mutex_lock(&fork_gate);
    ++unforkable;
    pthread_mutex_unlock(&fork_gate);
}

Unforkable::~Unforkable() {
    if (--unforkable_depth == 0) --unforkable;
}

ProcessLock::ProcessLock() {
    watch_forks();
    lock();
}

ProcessLock::~ProcessLock() {
    unlock();
}

bool ProcessLock::is_held() {
    return holds_mutex;
}

Unlocked::Unlocked(std::span<const int> fds)
    : count_(fds.size()), next_(std::exchange(waits, this)) {
    std::ranges::copy(fds, fds_.begin());
    unlock();
}

Unlocked::~Unlocked() {
    lock();
    Unlocked** link = &waits;
    while (*link != this) {
        link = &(*link)->next_;
    }
    *link = next_;
}

void Unlocked::close_all_in_child() {
    const Uncancellable uncancellable;
    for (; waits != nullptr; waits = waits->next_) {
        std::ranges::for_each(std::span(waits->fds_).first(waits->count_), close);
    }
}

Origin::Origin() : forks_(forks) {
    watch_forks();
}

bool Origin::inherited() const {
    return forks_ != forks;
}

Uncancellable::Uncancellable() {
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous_);
}

Uncancellable::~Uncancellable() {
    pthread_setcancelstate(previous_, nullptr);
}

}  // namespace verbshare::lease
