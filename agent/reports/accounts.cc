#include "agent/reports/accounts.h"

#include <algorithm>
#include <ctime>

#include "agent/discovery/selection.h"

namespace verbshare {
namespace {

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

}  // namespace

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

int64_t unix_seconds_of(Clock::time_point time) {
    const auto wall = std::chrono::system_clock::now() - (Clock::now() - time);
    return wall.time_since_epoch() / std::chrono::seconds(1);
}

}  // namespace verbshare
