#pragma once

#include <set>

#include "agent/discovery/scan.h"
#include "agent/worker.h"
#include "base/host/event_loop.h"

namespace verbshare {

// The ports of devices that the agent has not opened, for reports. sysfs asks the firmware for a
// port's state, so reading it can hang, and must hold up nothing else.
class PortStates {
public:
    PortStates(EventLoop& loop, Path sysfs, std::function<void()> changed);

    // Does nothing while an earlier read goes on.
    void read(std::vector<DeviceInfo> devices);
    // Whether the first read has ended, or has had its time.
    bool tried() const { return tried_; }
    bool is_active(const std::string& address) const { return active_.contains(address); }

private:
    void take(std::set<std::string> active);

    EventLoop& loop_;
    Path sysfs_;
    std::function<void()> changed_;
    Worker reader_{Worker::Kind::kPrompt};
    std::set<std::string> active_;
    bool reading_ = false;
    bool tried_ = false;
    EventLoop::Subscription patience_;
};

}  // namespace verbshare
