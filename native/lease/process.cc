#include "native/lease/process.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>

namespace verbshare::lease {
namespace {

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t fork_gate = PTHREAD_MUTEX_INITIALIZER;
std::atomic<uint32_t> unforkable = 0;
uint64_t forks = 0;  // changes only in a new child, which has one thread

void lock() {
    pthread_mutex_lock(&mutex);
}

void unlock() {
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
    after_fork();
}

}  // namespace

void watch_forks() {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, [] { pthread_atfork(before_fork, after_fork, enter_child); });
}

Unforkable::Unforkable() {
    watch_forks();
    pthread_mutex_lock(&fork_gate);
    ++unforkable;
    pthread_mutex_unlock(&fork_gate);
}

Unforkable::~Unforkable() {
    --unforkable;
}

ProcessLock::ProcessLock() {
    watch_forks();
    lock();
}

ProcessLock::~ProcessLock() {
    unlock();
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
