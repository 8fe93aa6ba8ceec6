#pragma once

#include "agent/server/control_calls.h"

namespace verbshare {

// The agent's parts, wired together. All of them run on the event loop. Only the LeaseBook of each
// device runs elsewhere, on that device's worker.
class Agent {
public:
    struct Setup {
        Config config;
        StateDir state;
        Path sysfs;
        Path device_dir;
        StateLock lock;
        PodFiles pod_files;
        Inotify grant_changes;
        Inotify node_changes;
    };

    Agent(EventLoop& loop, Setup setup);
    Agent(const Agent&) = delete;

    // Serves until the loop is stopped, and then removes the sockets. The kernel frees the stock
    // when the process ends, and holders keep their leases.
    Result<> run();

private:
    EventLoop& loop_;
    Setup setup_;
    GrantStore grants_;
    Runs runs_;
    DeviceSet devices_;
    LeaseService leases_;
    ControlServer control_;
    Reconciler reconciler_;
    ControlCalls calls_;
};

}  // namespace verbshare
