#pragma once

#include <pthread.h>

#include "native/lease/exchange.h"
#include "native/lease/process.h"

namespace verbshare::lease {

// A thread that sleeps on the connection to the agent. When the agent goes, the thread hands the
// lease to its successor, so that later processes of the container can still join.
class AgentWatcher {
public:
    // Both must outlive the watcher.
    AgentWatcher(const Grants& grants, const HeldDevices& devices)
        : grants_(grants), devices_(devices) {}
    AgentWatcher(const AgentWatcher&) = delete;
    // Not under the ProcessLock.
    ~AgentWatcher();

    Result<> start(Fd connection);
    // A forked child has the connection but no thread. This starts one. Under the ProcessLock.
    void resume_after_fork();
    // False once the program has closed an fd of the lease, as a daemon does with closefrom. The
    // numbers may then be its own files, so none may be used or closed. Under the ProcessLock.
    bool intact() const { return fingerprint() == fingerprint_; }

private:
    enum class Wake { kStop, kHangUp, kTimeout };

    uint64_t fingerprint() const;
    Result<> start_thread();
    void run();
    bool reconnect();
    Wake sleep(int connection, int timeout_ms) const;

    const Grants& grants_;
    const HeldDevices& devices_;
    Fd connection_;
    Fd stop_;
    uint64_t fingerprint_ = 0;
    pthread_t thread_{};
    bool started_ = false;
    Origin origin_;
};

}  // namespace verbshare::lease
