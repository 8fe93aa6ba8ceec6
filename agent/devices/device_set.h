#pragma once

#include <map>
#include <set>

#include "agent/devices/device.h"
#include "agent/devices/port_states.h"
#include "agent/grants/grant_store.h"

namespace verbshare {

// Every RDMA device of the node, kept up to date as they come and go.
class DeviceSet {
public:
    // An absent device's units stay listed this long, as Unhealthy.
    static constexpr std::chrono::hours kForgetAfter{24};
    // It keeps its pool's bundles Unhealthy this long, and is then left out of them.
    static constexpr std::chrono::minutes kLeaveOutAfter{5};

    DeviceSet(const Config& config, Device::Surroundings surroundings, Inotify node_changes,
              GrantStore& grants, std::function<void()> changed);

    // What an earlier agent has handed over. Call it before start().
    void inherit(std::vector<std::shared_ptr<ReceivedBook>> books) {
        inherited_ = std::move(books);
    }
    // Those that no device has been given yet.
    const std::vector<std::shared_ptr<ReceivedBook>>& inherited() const { return inherited_; }
    // Carries on from an earlier agent's inventory, which may be empty.
    Result<> start(const pb::Inventory& last);
    // Finds the leases that outlived that agent, of the grants loaded since the last call.
    void recover();
    // The addresses that grants name, sorted.
    void note_named(std::vector<std::string> addresses);

    // `device` is an address or a name, or empty for all.
    Result<> set_paused(const std::string& device, bool paused);
    void save_pauses(pb::Inventory& inventory) const;

    bool scanned() const { return scanned_; }
    // Whether every device has been tried once.
    bool tried_all() const;
    bool exclusive_netns() const { return scan_.exclusive_netns; }
    const std::optional<Error>& why_no_device() const { return scan_.why_no_device; }

    // Null if there is none.
    Device* find(const std::string& address);
    std::map<std::string, Device>& all() { return devices_; }
    const std::map<std::string, Device>& all() const { return devices_; }

private:
    struct Scan {
        std::vector<DeviceInfo> devices;
        bool exclusive_netns = false;
        bool has_rdma_cm = false;
        std::optional<Error> why_no_device;
        bool ran_short = false;
    };

    Device& device_at(const std::string& address);
    void remember(const pb::Inventory& last);
    void watch_nodes();
    void rescan_soon();
    void rescan();
    void take_scan(Scan scan);
    bool forget_long_absent();
    void assign_all();
    void limit_bundles(std::map<std::string, Assignment>& assignments);

    const Config& config_;
    Device::Surroundings surroundings_;
    Inotify node_changes_;
    GrantStore& grants_;
    std::map<std::string, Device> devices_;
    std::vector<std::string> named_;                        // sorted
    std::vector<std::shared_ptr<ReceivedBook>> inherited_;  // until the first scan
    bool all_paused_ = false;
    std::set<std::string> paused_;

    PortStates ports_;
    Worker scanner_{Worker::Kind::kPrompt};
    Scan scan_;
    bool scanned_ = false;
    bool scanning_ = false;
    bool scan_again_ = false;
    int parent_watch_ = -1;
    Clock::duration scan_delay_{};
    EventLoop::Subscription next_scan_;
    EventLoop::Subscription node_watch_;
};

}  // namespace verbshare
