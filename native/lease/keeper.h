#pragma once

#include <pthread.h>

#include "native/lease/exchange.h"
#include "native/lease/process.h"

namespace verbshare::lease {

// A thread that sleeps on the connection to the agent. When the agent goes, the thread hands the
// lease to its successor, so that later processes of the container can still join.
class Keeper {
public:
    // Both must outlive the keeper.
    Keeper(const Grants& grants, const HeldDevices& devices) : grants_(grants), devices_(devices) {}
    Keeper(const Keeper&) = delete;
    // Not under the ProcessLock.
    ~Keeper();

    Result<> start(Fd connection);
    // A forked child has the connection but no thread. This starts one. Under the ProcessLock.
    void resume_after_fork();

private:
    enum class Wake { kStop, kHangUp, kTimeout };

    Result<> start_thread();
    void run();
    bool reconnect();
    Wake sleep(int connection, int timeout_ms) const;

    const Grants& grants_;
    const HeldDevices& devices_;
    Fd connection_;
    Fd stop_;
    pthread_t thread_{};
    bool started_ = false;
    Origin origin_;
};

}  // namespace verbshare::lease
