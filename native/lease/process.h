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
