#include "native/lease/process.h"

#include <pthread.h>

namespace verbshare::lease {
namespace {

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
uint64_t forks = 0;  // changes only in a new child, which has one thread

void lock() {
    pthread_mutex_lock(&mutex);
}

void unlock() {
    pthread_mutex_unlock(&mutex);
}

void enter_child() {
    ++forks;
    unlock();
}

void watch_forks() {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, [] { pthread_atfork(lock, unlock, enter_child); });
}

}  // namespace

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
