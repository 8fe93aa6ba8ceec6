#include "agent/devices/device_set.h"

#include <algorithm>

#include "agent/discovery/selection.h"
#include "agent/discovery/sysfs.h"
#include "agent/take_over/books.h"
#include "base/host/log.h"
#include "proto/placement.h"
#include "wire/protocol.h"

namespace verbshare {
namespace {

using namespace std::chrono_literals;

// A node's arrival is an event, but what udev does next (renaming, bonding) is not. So scans follow
// an event at growing intervals, and go on at the last one.
constexpr Clock::duration kFirstScanDelay = 20ms;
constexpr Clock::duration kLastScanDelay = 120s;

// Adds an earlier agent's units of one kind, as far as today's config allows.
Capacity with_offer(Capacity capacity, const PoolConfig& pool, pb::UnitKind kind, uint32_t units) {
    const auto within = [units](std::optional<uint32_t> limit) {
        return std::min(units, limit.value_or(kMaxUnitsPerDevice));
    };
    if (kind == pb::UNIT_KIND_TD) capacity.td_units = within(pool.thread_domains);
    if (kind == pb::UNIT_KIND_VAR) capacity.var_units = within(pool.vars);
    if (kind == pb::UNIT_KIND_BUNDLE && pool.bundle)
        capacity.bundles = {within(pool.bundle->count), pool.bundle->thread_domains,
                            pool.bundle->vars};
    return capacity;
}

}  // namespace

DeviceSet::DeviceSet(const Config& config, Device::Surroundings surroundings, Inotify node_changes,
                     GrantStore& grants, std::function<void()> changed)
    : config_(config),
      surroundings_(std::move(surroundings)),
      node_changes_(std::move(node_changes)),
      grants_(grants),
      ports_(surroundings_.loop, surroundings_.sysfs, [this] { assign_all(); }) {
    surroundings_.changed = std::move(changed);
    surroundings_.rescan = [this] { rescan_soon(); };
    surroundings_.limits_learned = [this] { assign_all(); };
}

Result<> DeviceSet::start(const pb::Inventory& last) {
    remember(last);
    named_ = addresses_of(grants_.all());
    auto watch = surroundings_.loop.when_readable(node_changes_.fd(), [this] {
        const bool matters = std::ranges::any_of(node_changes_.take_events(), [this](auto& event) {
            return event.watch != parent_watch_ ||
                   event.name == surroundings_.device_dir.filename();
        });
        if (matters) rescan_soon();
    });
    if (!watch) return watch.error();
    node_watch_ = std::move(*watch);
    scan_delay_ = kLastScanDelay;
    rescan();
    return {};
}

void DeviceSet::remember(const pb::Inventory& last) {
    all_paused_ = last.all_paused();
    paused_.insert(last.paused().begin(), last.paused().end());
    for (const pb::Resource* resource : all_resources(last)) {
        const auto pool = std::ranges::find(config_.pools, resource->pool(), &PoolConfig::name);
        if (pool == config_.pools.end()) continue;
        const bool bundles = resource->kind() == pb::UNIT_KIND_BUNDLE;
        for (const pb::Offer& offer : bundles ? resource->bundle_devices() : resource->offers()) {
            Device& device = device_at(offer.address());
            const Capacity capacity =
                with_offer(device.capacity(), *pool, resource->kind(), offer.units());
            device.assign({.info = {.address = offer.address(),
                                    .node = offer.node(),
                                    .mlx5 = true,
                                    .numa_node = offer.numa_node()},
                           .pool = &*pool});
            device.remember(capacity, offer);
        }
    }
}

void DeviceSet::recover() {
    if (!scanned_) return;
    const Grants grants = grants_.take_found_held();
    for (const std::string& address : addresses_of(grants)) {
        // A device that is away has ended its contexts.
        if (std::ranges::count(scan_.devices, address, &DeviceInfo::address) > 0)
            device_at(address).recover(grants);
    }
}

void DeviceSet::note_named(std::vector<std::string> addresses) {
    if (addresses == named_) return;
    named_ = std::move(addresses);
    if (scanned_) assign_all();
}

Result<> DeviceSet::set_paused(const std::string& device, bool paused) {
    if (device.empty()) {
        all_paused_ = paused;
        paused_.clear();
    } else {
        const auto found = std::ranges::find_if(devices_, [&](const auto& entry) {
            return entry.first == device || entry.second.assignment().info.name == device;
        });
        if (found == devices_.end()) {
            return fail(ENODEV, "no device has that address or name")
                .with_fix("see verbsharectl devices");
        }
        if (all_paused_ && !paused) {
            all_paused_ = false;
            for (const auto& [address, other] : devices_) {
                paused_.insert(address);
            }
        }
        if (paused) paused_.insert(found->first);
        if (!paused) paused_.erase(found->first);
    }
    assign_all();
    return {};
}

void DeviceSet::save_pauses(pb::Inventory& inventory) const {
    inventory.set_all_paused(all_paused_);
    inventory.mutable_paused()->Assign(paused_.begin(), paused_.end());
}

bool DeviceSet::tried_all() const {
    return scanned_ && ports_.tried() &&
           std::ranges::none_of(devices_, [](auto& entry) { return entry.second.starting(); });
}

Device* DeviceSet::find(const std::string& address) {
    const auto found = devices_.find(address);
    return found != devices_.end() ? &found->second : nullptr;
}

Device& DeviceSet::device_at(const std::string& address) {
    return devices_.try_emplace(address, surroundings_, address).first->second;
}

// The directory comes with the first device and goes with the last, so its parent is watched too.
void DeviceSet::watch_nodes() {
    constexpr uint32_t kChanges = IN_CREATE | IN_DELETE | IN_MOVED_TO | IN_MOVED_FROM;
    const Path& directory = surroundings_.device_dir;
    if (auto watch = node_changes_.add(directory.parent_path(), kChanges)) parent_watch_ = *watch;
    // While this fails, the watch above stands in for it.
    std::ignore = node_changes_.add(directory, kChanges | IN_ATTRIB);
}

void DeviceSet::rescan_soon() {
    if (scan_delay_ == kFirstScanDelay && next_scan_) return;
    scan_delay_ = kFirstScanDelay;
    next_scan_ = surroundings_.loop.after(scan_delay_, [this] { rescan(); });
}

void DeviceSet::rescan() {
    next_scan_.reset();
    scan_again_ = std::exchange(scanning_, true);
    if (scan_again_) return;
    watch_nodes();
    scanner_.post([this, sysfs = surroundings_.sysfs, nodes = surroundings_.device_dir,
                   last = scan_.devices] {
        sysfs::ran_short();
        Scan scan{scan_devices(sysfs, last), exclusive_netns_mode(sysfs),
                  sysfs::present(nodes / "rdma_cm")};
        scan.why_no_device = verbshare::why_no_device(sysfs, scan.devices);
        scan.ran_short = sysfs::ran_short();
        surroundings_.loop.post([this, scan = std::move(scan)] { take_scan(scan); });
    });
}

// A pause outlasts the absence of a device that has units, as when its driver is bound again.
bool DeviceSet::forget_long_absent() {
    const size_t forgotten = std::erase_if(devices_, [](const auto& entry) {
        const Device& device = entry.second;
        const Capacity& capacity = device.capacity();
        const bool has_units = capacity.td_units + capacity.var_units + capacity.bundles.count > 0;
        // A bridge keeps its place in the numbers of a perDevice pool.
        const bool matters = has_units || device.assignment().info.nvswitch_bridge == true;
        return !device.assignment().present && device.worker().idle() &&
               (!matters || Clock::now() - device.last_present() > kForgetAfter);
    });
    std::erase_if(paused_,
                  [this](const std::string& address) { return !devices_.contains(address); });
    return forgotten > 0;
}

void DeviceSet::take_scan(Scan scan) {
    scanning_ = false;
    if (scan.ran_short) {
        log::warn("cannot read sysfs",
                  {{"fix", "raise the agent's limit of open files or memory"}});
        next_scan_ = surroundings_.loop.after(2s, [this] { rescan(); });
        return;
    }
    scan_ = std::move(scan);
    log::debug("sysfs scanned", {{"devices", std::to_string(scan_.devices.size())}});
    ports_.read(scan_.devices);
    scanned_ = true;
    for (const auto& received : std::exchange(inherited_, {})) {
        const std::string& address = received->book.address();
        if (std::ranges::count(scan_.devices, address, &DeviceInfo::address) > 0)
            device_at(address).inherit(received, grants_.all());
    }
    recover();
    assign_all();
    if (forget_long_absent()) assign_all();

    if (scan_again_) return rescan();
    if (next_scan_) return;
    scan_delay_ = std::min(scan_delay_ * 4, kLastScanDelay);
    next_scan_ = surroundings_.loop.after(scan_delay_, [this] { rescan(); });
}

void DeviceSet::assign_all() {
    std::map<std::string, Assignment> assignments;
    for (const auto& [address, device] : devices_) {
        assignments[address] = {.info = device.assignment().info, .pool = device.assignment().pool};
    }
    for (const DeviceInfo& info : scan_.devices) {
        Assignment& assignment = assignments[info.address];
        // A pool's device that has no node is on its way in or out.
        if (info.node.empty() && assignment.pool != nullptr) continue;
        const Selection selection = select_pool(config_, info);
        assignment = {
            .info = info, .present = true, .pool = selection.pool, .rejection = selection.reason};
    }

    std::map<const PoolConfig*, size_t> pool_sizes;
    for (const auto& [address, assignment] : assignments) {
        ++pool_sizes[assignment.pool];
    }
    limit_bundles(assignments);
    for (auto& [address, assignment] : assignments) {
        assignment.max_units = max_units_per_device(pool_sizes[assignment.pool]);
        assignment.port_active = ports_.is_active(address);
        assignment.paused = all_paused_ || paused_.contains(address);
        assignment.exclusive_netns = scan_.exclusive_netns;
        assignment.has_rdma_cm = scan_.has_rdma_cm;
        assignment.named_by_grants = std::ranges::binary_search(named_, address);
        const auto parent = assignments.find(assignment.info.parent_address);
        if (assignment.info.function == "sf" && parent != assignments.end() &&
            parent->second.present) {
            assignment.parent_node = parent->second.info.node;
        }
        device_at(address).assign(assignment);
    }
    surroundings_.changed();
}

// A device that has never been opened is not yet a part of its pool's bundles.
void DeviceSet::limit_bundles(std::map<std::string, Assignment>& assignments) {
    std::map<const PoolConfig*, std::vector<uint32_t>> fitting;  // on each device
    for (auto& [address, given] : assignments) {
        if (given.pool == nullptr || !given.pool->bundle) continue;
        const Device& device = device_at(address);
        const auto& limits = device.limits();
        const Capacity capacity =
            limits ? plan_capacity(*limits, *given.pool, kMaxUnitsPerDevice) : device.capacity();
        given.left_out_of_bundles =
            !given.present && Clock::now() - device.last_present() > kLeaveOutAfter;
        if (!given.left_out_of_bundles && (limits || capacity.bundles.count > 0))
            fitting[given.pool].push_back(capacity.bundles.count);
    }
    for (auto& [address, given] : assignments) {
        if (!fitting.contains(given.pool)) continue;
        given.too_many_for_bundles = fitting[given.pool].size() > wire::kMaxDevices;
        given.max_bundles = given.too_many_for_bundles ? 0 : std::ranges::min(fitting[given.pool]);
    }
}

}  // namespace verbshare
