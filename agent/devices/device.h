#pragma once

#include "agent/devices/device_worker.h"
#include "agent/discovery/scan.h"

namespace verbshare {

// What the agent wants of a device, from sysfs, the config, the grants and the operator.
struct Assignment {
    DeviceInfo info;  // as last seen
    bool present = false;
    const PoolConfig* pool = nullptr;
    pb::Problem rejection;  // why it has no pool
    uint32_t max_units = 0;
    uint32_t max_bundles = UINT32_MAX;  // as many as fit on every device of its pool
    bool left_out_of_bundles = false;
    bool too_many_for_bundles = false;  // its pool has more devices than a lease can
    std::string parent_node;            // of a subfunction's parent
    bool port_active = false;           // as last read; an open device has its events
    bool paused = false;
    bool exclusive_netns = false;
    bool has_rdma_cm = false;  // the node's /dev/infiniband/rdma_cm
    bool named_by_grants = false;
};

// One device, as the event loop sees it: opens it, keeps its stock and leases in order, and opens
// it again after a reset.
class Device {
public:
    struct Surroundings {
        EventLoop& loop;
        Path sysfs;
        Path device_dir;
        std::function<void()> changed;
        std::function<void()> rescan;
        std::function<void()> limits_learned;
    };

    Device(const Surroundings& surroundings, const std::string& address);

    // Units that an earlier agent advertised. They stay listed until the device has been opened.
    void remember(Capacity capacity, const pb::Offer& offer);
    // The stock and the leases that an earlier agent has handed over. `grants` are all the node's.
    void inherit(std::shared_ptr<ReceivedBook> book, const Grants& grants);
    // Finds these grants' leases that an earlier agent handed out, and that still have holders.
    void recover(const Grants& grants);
    void assign(Assignment assignment);
    // What containers have. Their units are reserved even where they are no longer advertised.
    void honour(const LeaseRequest& in_use);
    // Looks for holders that have gone, now and again while anything is in motion.
    void settle();

    DeviceWorker& worker() { return worker_; }
    const DeviceWorker& worker() const { return worker_; }
    const std::string& address() const { return address_; }
    const Assignment& assignment() const { return assignment_; }
    const LeaseReport& report() const { return report_; }
    const std::optional<DeviceLimits>& limits() const { return limits_; }
    const Capacity& capacity() const { return capacity_; }
    const std::optional<Error>& open_error() const { return open_error_; }
    // Whether any of its ports is.
    bool port_active() const;
    // Grows whenever units or pages come free, or a lease is handed back.
    uint64_t releases() const { return releases_; }
    // The shared pages that it wants beyond its pool's plan, because it has so many containers.
    uint32_t extra_shared_pages() const;
    Clock::time_point last_present() const { return assignment_.present ? Clock::now() : left_at_; }
    uint32_t resets() const { return resets_; }
    // Whether its stock has been filled since it was last opened.
    bool serving() const { return phase_ == Phase::kServing; }
    // Whether it is being opened or filled, with no failure so far.
    bool starting() const;

    // Kept here so that a fault has its age. No reason means healthy.
    const pb::Fault& fault() const { return fault_; }
    void set_fault(pb::Fault fault) { fault_ = std::move(fault); }

private:
    enum class Phase : uint8_t {
        kClosed,
        kInherited,
        kOpening,
        kFilling,
        kServing,
        kWaitingToRetry
    };
    struct Opened {
        DeviceLimits limits;
        std::shared_ptr<Fd> events;
        std::set<uint32_t> active_ports;
    };

    bool should_be_open() const;
    void follow_assignment();
    void open();
    void opened(Result<Opened> result);
    void retry_later();
    void reserve();
    void read_events();
    // After a reset or a removal, which has ended every context.
    void forget_contexts();
    void take_report(LeaseReport report);
    void schedule_upkeep();

    const Surroundings& surroundings_;
    std::string address_;
    DeviceWorker worker_;
    Assignment assignment_;
    Phase phase_ = Phase::kClosed;
    std::optional<DeviceLimits> limits_;
    std::optional<Error> open_error_;
    Capacity capacity_;
    UnitSet in_use_;
    size_t grants_in_use_ = 0;
    std::optional<Reservation> reserved_;
    LeaseReport report_;
    pb::Fault fault_;
    std::set<uint32_t> active_ports_;
    uint32_t resets_ = 0;
    uint64_t releases_ = 0;
    Clock::time_point left_at_ = Clock::now();

    std::vector<DeviceWorker::Queued> recovering_;
    // A later job of a kind replaces one that still waits.
    DeviceWorker::Queued relabelling_, opening_, reserving_, closing_, forgetting_;

    std::shared_ptr<Fd> events_;
    EventLoop::Subscription events_watch_;
    Clock::duration retry_delay_{};
    EventLoop::Subscription retry_;
    Clock::duration upkeep_delay_{};
    Clock::time_point upkeep_due_;
    EventLoop::Subscription upkeep_;
};

}  // namespace verbshare
