#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "wire/protocol.h"

namespace verbshare::lease {

// The one lock on what a process's threads share. It is held across fork, so a child never inherits
// a half-made change. It is not recursive, and nothing waits for the agent or the firmware under
// it.
class ProcessLock {
public:
    ProcessLock();
    ProcessLock(const ProcessLock&) = delete;
    ~ProcessLock();

    // By this thread.
    static bool is_held();
};

// Lets go of the ProcessLock for a wait. A child that is forked meanwhile closes `fds`, since it
// lacks the thread that knows of them. Make it on the heap: a child reuses that thread's stack.
class Unlocked {
public:
    explicit Unlocked(std::span<const int> fds);
    Unlocked(const Unlocked&) = delete;
    ~Unlocked();

    static void close_all_in_child();

private:
    std::array<int, wire::kMaxGrants + 1> fds_{};
    size_t count_;
    Unlocked* next_;
};

// Holds off fork around a verb that takes one of rdma-core's locks, which the child would inherit
// locked. Threads do not wait for each other. Never make one under the ProcessLock.
class Unforkable {
public:
    Unforkable();
    Unforkable(const Unforkable&) = delete;
    ~Unforkable();
};

// Adds the fork handlers, as the classes here do when they are first used. Those added last run
// first, so a copy of this code that is called under another's Unforkable must call this earlier.
void watch_forks();

// Remembers the process that made it. A pid would not do: pid namespaces repeat them.
class Origin {
public:
    Origin();
    // Whether this is a copy in a forked child.
    bool inherited() const;

private:
    uint64_t forks_;
};

// Holds off pthread_cancel, which would otherwise leave a lock held or an fd open.
class Uncancellable {
public:
    Uncancellable();
    Uncancellable(const Uncancellable&) = delete;
    ~Uncancellable();

private:
    int previous_ = 0;
};

}  // namespace verbshare::lease
