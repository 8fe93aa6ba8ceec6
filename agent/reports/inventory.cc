#include <algorithm>
#include <ctime>

#include "agent/discovery/selection.h"
#include "agent/reports/accounts.h"

namespace verbshare {
namespace {

bool offers(const PoolConfig& pool, pb::UnitKind kind) {
    if (kind == pb::UNIT_KIND_BUNDLE) return pool.bundle && pool.bundle->count != 0U;
    return (kind == pb::UNIT_KIND_VAR ? pool.vars : pool.thread_domains) != 0U;
}

void count_units(Account& account, Grants grants) {
    const Device& device = *account.device;
    for (const Lease& lease : device.report().leases) {
        if (lease.state > LeaseState::kOpen) continue;
        grants.insert(grants.end(), lease.request.grants.begin(), lease.request.grants.end());
    }
    account.in_use = request_on(device.address(), grants);

    Health health = assess(device, account.in_use.units);
    // Whoever hands out a resource's units knows neither of a run's, nor of those that were
    // granted under a name, or through an API, that the config has since changed.
    const PoolConfig* pool = device.assignment().pool;
    for (const GrantPtr& grant : account.in_use.grants) {
        // Claims are counted by their device, whatever its pool is called.
        if (grant->claimed && pool != nullptr && pool->dra) continue;
        for (const UnitKey unit : grant->share_on(device.address())->units) {
            const bool foreign =
                !grant->run.empty() || grant->resource != account.resources[kind_of(unit)];
            if (foreign && index_of(unit) < device.capacity().units_of(kind_of(unit))) {
                health.unhealthy.push_back(unit);
            }
        }
    }
    account.unhealthy = as_set(std::move(health.unhealthy));
    account.fault = std::move(health.fault);
    if (account.fault.reason().empty()) return;
    const bool goes_on = account.fault.reason() == device.fault().reason();
    account.fault.set_since_unix_seconds(goes_on ? device.fault().since_unix_seconds()
                                                 : std::time(nullptr));
}

pb::Resource& add_resource(pb::Inventory& inventory, const PoolConfig& pool, pb::UnitKind kind,
                           const std::string& name) {
    pb::Resource& resource = pool.dra ? *inventory.add_claimable() : *inventory.add_resources();
    resource.set_name(name);
    resource.set_pool(pool.name);
    resource.set_kind(kind);
    resource.set_placement(pool.placement);
    resource.set_real_device_node(pool.real_device_node);
    resource.set_rdma_cm(pool.rdma_cm);
    resource.set_preload(pool.preload || kind == pb::UNIT_KIND_BUNDLE);
    resource.mutable_env()->Assign(pool.env.begin(), pool.env.end());
    resource.mutable_mounts()->Assign(pool.mounts.begin(), pool.mounts.end());
    return resource;
}

pb::Traits traits_of(const Device& device) {
    const DeviceInfo& info = device.assignment().info;
    pb::Traits traits;
    traits.set_pcie_root(info.pcie_root);
    traits.set_numa_node(info.numa_node);
    traits.set_link_type(info.link_type);
    traits.set_model(info.model);
    traits.set_firmware(info.firmware);
    traits.mutable_interfaces()->Assign(info.interfaces.begin(), info.interfaces.end());
    traits.set_blueflame(device.limits() && device.limits()->blueflame);
    return traits;
}

void add_offer(pb::Resource& resource, const Account& account) {
    const Assignment& given = account.device->assignment();
    const bool of_bundles = resource.kind() == pb::UNIT_KIND_BUNDLE;
    pb::Offer& offer = of_bundles ? *resource.add_bundle_devices() : *resource.add_offers();
    offer.set_address(account.device->address());
    offer.set_units(account.device->capacity().units_of(resource.kind()));
    offer.set_numa_node(given.pool->numa_hints ? given.info.numa_node : -1);
    offer.set_node(given.info.node);
    if (given.pool->dra) *offer.mutable_traits() = traits_of(*account.device);
    if (!given.present)
        offer.set_absent_since_unix_seconds(unix_seconds_of(account.device->last_present()));
    if (!account.fault.reason().empty()) *offer.mutable_fault() = account.fault;
    for (const UnitKey unit : account.unhealthy) {
        if (kind_of(unit) == resource.kind()) offer.add_unhealthy(index_of(unit));
    }
}

// With no NUMA hint, which could only refuse a pod that the plugin before this one admitted.
void add_bundles(pb::Resource& resource, const PoolConfig& pool, const BundleAccount& bundles) {
    if (bundles.devices.empty()) return;
    pb::Offer& offer = *resource.add_offers();
    offer.set_units(bundles.count);
    offer.set_numa_node(-1);
    if (!bundles.fault.reason().empty()) *offer.mutable_fault() = bundles.fault;
    for (const UnitKey unit : bundles.unhealthy) {
        offer.add_unhealthy(index_of(unit));
    }
    pb::Bundle& content = *resource.mutable_bundle();
    content.set_td_units(pool.bundle->thread_domains);
    content.set_var_units(pool.bundle->vars);
    for (const Account* account : bundles.devices) {
        pb::Bundle::Device& device = *content.add_devices();
        device.set_address(account->device->address());
        device.set_node(account->device->assignment().info.node);
    }
}

}  // namespace

int64_t unix_seconds_of(Clock::time_point time) {
    const auto wall = std::chrono::system_clock::now() - (Clock::now() - time);
    return wall.time_since_epoch() / std::chrono::seconds(1);
}

std::vector<Account> draw_up_accounts(const Config& config,
                                      const std::map<std::string, Device>& devices,
                                      const Grants& grants_in_use) {
    std::map<std::string_view, Grants> grants_by_address;
    for (const GrantPtr& grant : grants_in_use) {
        for (const Share& share : grant->shares) {
            grants_by_address[share.address].push_back(grant);
        }
    }
    std::vector<Account> accounts;
    std::map<const PoolConfig*, uint32_t> ordinals;
    for (const auto& [address, device] : devices) {
        Account& account = accounts.emplace_back(Account{.device = &device});
        // 0.1.0 offered bridges, and the NICs after them keep the names that they had then.
        if (const DeviceInfo& info = device.assignment().info; info.nvswitch_bridge == true)
            ++ordinals[select_pool(config, info).passed_over];
        if (const PoolConfig* pool = device.assignment().pool) {
            std::optional<uint32_t> ordinal;
            if (pool->placement == pb::PLACEMENT_PER_DEVICE) ordinal = ordinals[pool]++;
            for (const pb::UnitKind kind : kUnitKinds) {
                if (device.capacity().units_of(kind) == 0) continue;
                account.resources[kind] = resource_name(config, *pool, kind, ordinal);
            }
        }
        count_units(account, std::move(grants_by_address[address]));
    }
    return accounts;
}

BundleAccount count_bundles(const PoolConfig& pool, const std::vector<Account>& accounts) {
    BundleAccount bundles;
    const auto add = [](UnitSet& to, const UnitSet& units) {
        const uint32_t count = count_of(units, pb::UNIT_KIND_BUNDLE);  // they come last
        to.insert(to.end(), units.end() - count, units.end());
        return count > 0;
    };
    const pb::Fault* stops_all = nullptr;
    bool has_link = false;
    for (const Account& account : accounts) {
        const Assignment& given = account.device->assignment();
        if (given.pool != &pool || given.left_out_of_bundles) continue;
        const uint32_t count = account.device->capacity().bundles.count;
        if (count == 0) {
            // It would be a part of them, had it been opened.
            if (given.paused || account.device->worker().hung()) stops_all = &account.fault;
            continue;
        }
        bundles.count = count;  // the same on each
        bundles.devices.push_back(&account);
        add(bundles.in_use, account.in_use.units);
        if (add(bundles.unhealthy, account.unhealthy) && !account.fault.reason().empty())
            bundles.fault = account.fault;
        has_link = has_link || account.fault.reason() != "port_down";
    }
    if (!has_link && bundles.count > 0) stops_all = &bundles.devices.front()->fault;
    for (uint32_t index = 0; index < bundles.count && stops_all != nullptr; ++index) {
        bundles.unhealthy.push_back(unit_key(pb::UNIT_KIND_BUNDLE, index));
        bundles.fault = *stops_all;
    }
    bundles.in_use = as_set(std::move(bundles.in_use));
    bundles.unhealthy = as_set(std::move(bundles.unhealthy));
    return bundles;
}

std::vector<const DeviceInfo*> offered_devices(const PoolConfig* pool,
                                               const std::vector<Account>& accounts) {
    std::vector<const DeviceInfo*> devices;
    for (const Account& account : accounts) {
        const Assignment& given = account.device->assignment();
        if (!std::ranges::all_of(account.resources, &std::string::empty) &&
            (pool == nullptr || given.pool == pool))
            devices.push_back(&given.info);
    }
    return devices;
}

pb::Inventory make_inventory(const Config& config, const std::vector<Account>& accounts) {
    pb::Inventory inventory;
    for (const PoolConfig& pool : config.pools) {
        for (const pb::UnitKind kind : kUnitKinds) {
            if (!offers(pool, kind)) continue;
            pb::Resource* whole_pool = nullptr;
            if (pool.placement != pb::PLACEMENT_PER_DEVICE || kind == pb::UNIT_KIND_BUNDLE) {
                whole_pool =
                    &add_resource(inventory, pool, kind, resource_name(config, pool, kind, {}));
            }
            if (kind == pb::UNIT_KIND_BUNDLE)
                add_bundles(*whole_pool, pool, count_bundles(pool, accounts));
            for (const Account& account : accounts) {
                const std::string& name = account.resources[kind];
                if (account.device->assignment().pool != &pool || name.empty()) continue;
                add_offer(
                    whole_pool != nullptr ? *whole_pool : add_resource(inventory, pool, kind, name),
                    account);
            }
        }
    }
    return inventory;
}

}  // namespace verbshare
