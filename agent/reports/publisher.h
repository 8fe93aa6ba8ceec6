#pragma once

#include "agent/devices/device_set.h"
#include "agent/grants/grant_store.h"
#include "agent/pod_files.h"
#include "agent/reports/inventory.h"

namespace verbshare {

// Draws the consequences of any change in devices, leases or grants: what is to be reserved, which
// grants can go, and the inventory file.
class Publisher {
public:
    Publisher(EventLoop& loop, const Config& config, StateDir state, DeviceSet& devices,
              GrantStore& grants, PodFiles& pod_files);

    // What an earlier agent left. It stands until every device has been tried.
    pb::Inventory read_last();

    // Changes that come close together are published once.
    void publish_soon();
    void publish();

    // Valid until the event loop next runs.
    const std::vector<Account>& accounts() const { return accounts_; }
    const pb::Inventory& inventory() const { return inventory_; }
    bool ready() const { return ready_; }
    // Why the inventory file is out of date, if it is.
    const std::optional<std::string>& problem() const { return problem_; }

private:
    void retire_grants(WallTime now);
    void write(pb::Inventory inventory);

    EventLoop& loop_;
    const Config& config_;
    StateDir state_;
    DeviceSet& devices_;
    GrantStore& grants_;
    PodFiles& pod_files_;

    std::vector<Account> accounts_;
    pb::Inventory inventory_;
    std::string written_;
    bool ready_ = false;
    std::optional<std::string> problem_;
    EventLoop::Subscription soon_;
    EventLoop::Subscription later_;
};

}  // namespace verbshare
