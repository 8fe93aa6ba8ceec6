#pragma once

#include "agent/broker.h"
#include "agent/control/control_calls.h"
#include "agent/control/runs.h"
#include "agent/pods/pod_server.h"
#include "agent/reports/publisher.h"

namespace verbshare {

// The agent's parts, and how they are wired together. All of them run on the event loop. Only the
// LeaseBook of each device runs elsewhere, on that device's thread.
class Agent {
public:
    struct Setup {
        Config config;
        StateDir state;
        Path sysfs;
        Path device_dir;
        PodFiles pod_files;
        Inotify grant_changes;
        Inotify node_changes;
    };

    Agent(EventLoop& loop, Setup setup);
    Agent(const Agent&) = delete;

    Result<> start();
    // Removes the sockets. The kernel frees the stock when the process ends, and holders keep
    // their leases.
    void stop();

    EventLoop& loop;
    const Config config;
    const StateDir state;
    PodFiles pod_files;
    GrantStore grants;
    DeviceSet devices;
    Broker broker;
    PodServer pods;
    Publisher publisher;
    Runs runs;

private:
    GrantStore::Observer grant_observer();
    Device::Surroundings device_surroundings(const Setup& setup);
    Doorway::Services pod_services();

    ControlCalls calls_;
    ControlServer control_;
    EventLoop::Subscription grant_watch_;
};

}  // namespace verbshare
