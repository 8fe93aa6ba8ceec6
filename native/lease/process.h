#pragma once

#include <cstdint>

namespace verbshare::lease {

// The one lock on what a process's threads share. It is held across fork, so a child never inherits
// a half-made change. It is not recursive, and nothing waits for the agent or the firmware under
// it.
class ProcessLock {
public:
    ProcessLock();
    ProcessLock(const ProcessLock&) = delete;
    ~ProcessLock();
};

// Holds off fork around a verb that takes one of rdma-core's locks, which the child would inherit
// locked. Threads do not wait for each other. Never make one under another, or the ProcessLock.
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
