#include <algorithm>

#include "agent/discovery/selection.h"
#include "agent/reports/accounts.h"
#include "proto/problem.h"
#include "wire/protocol.h"

namespace verbshare {
namespace {

void describe_device(pb::DeviceStatus& out, const Account& account) {
    const Device& device = *account.device;
    const Assignment& given = device.assignment();
    const DeviceInfo& info = given.info;
    out.set_address(device.address());
    out.set_name(info.name);
    out.set_node(info.node);
    out.set_firmware(info.firmware);
    out.set_model(info.model);
    out.set_mlx5(info.mlx5);
    out.set_function(info.function);
    out.set_link_type(info.link_type);
    out.mutable_interfaces()->Assign(info.interfaces.begin(), info.interfaces.end());
    out.set_numa_node(info.numa_node);
    out.set_port_active(given.present && device.port_active());
    out.set_resets(device.resets());
    if (given.pool != nullptr) out.set_pool(given.pool->name);
    if (!given.rejection.cause().empty()) *out.add_notes() = given.rejection;
    for (const Error& note : device.capacity().notes) {
        *out.add_notes() = problem_of(note);
    }
    if (given.too_many_for_bundles) {
        *out.add_notes() = problem_of(fail(E2BIG, "offers no bundles: a lease may have ",
                                           wire::kMaxDevices, " devices, and the pool has more")
                                          .with_fix("narrow its selectors, or split it"));
    }
    if (!account.fault.reason().empty()) *out.mutable_fault() = account.fault;
    if (const auto& limits = device.limits()) {
        out.set_pages(usable_pages(*limits));
        out.set_vars(var_pages(*limits));
    }
    out.set_stock_pages(device.report().held.pages);
    out.set_wanted_pages(device.report().wanted.pages);
    out.set_stock_vars(device.report().held.vars);
    out.set_wanted_vars(device.report().wanted.vars);
}

void describe_units(pb::UnitStatus& out, const Account& account, pb::UnitKind kind,
                    const UnitSet& in_use, const UnitSet& unhealthy) {
    const uint32_t units = account.device->capacity().units_of(kind);
    const auto listed = [&](UnitKey unit) {
        return kind_of(unit) == kind && index_of(unit) < units;
    };
    out.set_resource(account.resources[kind]);
    out.set_pool(account.device->assignment().pool->name);
    out.set_device(kind == pb::UNIT_KIND_BUNDLE ? "all" : account.device->address());
    out.set_dra(account.device->assignment().pool->dra);
    out.set_units(units);
    out.set_granted(std::ranges::count_if(in_use, listed));
    out.set_unhealthy(std::ranges::count_if(unhealthy, [&](UnitKey unit) {
        return listed(unit) && !std::ranges::binary_search(in_use, unit);
    }));
    out.set_free(units - out.granted() - out.unhealthy());
}

void describe_lease(pb::LeaseStatus& out, const Lease& lease, const Device& device) {
    const PoolConfig* pool = device.assignment().pool;
    out.set_id(Text<31>(Hex{lease.id}).c_str());
    out.set_pool(pool != nullptr ? pool->name : lease.request.grants.front()->pool);
    out.set_device(device.address());
    if (const pb::Container* owner = owner_of(lease.request.grants))
        *out.mutable_container() = *owner;
    for (const GrantPtr& grant : lease.request.grants) {
        out.add_grants(short_name(*grant));
    }
    std::sort(out.mutable_grants()->begin(), out.mutable_grants()->end());
    out.set_state(std::string(name_of(lease.state)));
    out.set_since_unix_seconds(unix_seconds_of(lease.since));
    // A holder with no connection, such as a forked child after a restart, shows only by its hold.
    if (lease.state == LeaseState::kOpen && !lease.waits_until)
        out.set_holders(std::max(1U, connections_of(lease.request.grants)));
    if (lease.state == LeaseState::kReset) out.set_holders(1);  // or more
    out.set_pages_used(lease.audit.used.pages);
    out.set_non_cached_pages_used(lease.audit.non_cached_pages);
    out.set_page_quota(lease.quota.pages);
    out.set_vars_used(lease.audit.used.vars);
    out.set_var_quota(lease.quota.vars);
    const ObjectCounts& objects = lease.audit.objects;
    out.set_qps(objects.qps);
    out.set_cqs(objects.cqs);
    out.set_mrs(objects.mrs);
    out.set_pds(objects.pds);
    out.set_devx_objects(objects.devx_objects);
    for (const std::string_view finding : lease.audit.findings) {
        out.add_findings(std::string(finding));
    }
}

}  // namespace

pb::Status describe_node(const Config& config, const std::vector<Account>& accounts) {
    pb::Status status;
    for (const PoolConfig& pool : config.pools) {
        pb::PoolStatus& summary = *status.add_pools();
        summary.set_name(pool.name);
        for (const Error& warning : pool_warnings(pool, offered_devices(&pool, accounts))) {
            *summary.add_warnings() = problem_of(warning);
        }
        if (const BundleAccount bundles = count_bundles(pool, accounts); bundles.count > 0) {
            describe_units(*status.add_units(), *bundles.devices.front(), pb::UNIT_KIND_BUNDLE,
                           bundles.in_use, bundles.unhealthy);
        }
        for (const pb::UnitKind kind : {pb::UNIT_KIND_TD, pb::UNIT_KIND_VAR}) {
            for (const Account& account : accounts) {
                if (account.device->assignment().pool != &pool) continue;
                if (kind == pb::UNIT_KIND_TD) summary.set_devices(summary.devices() + 1);
                if (account.resources[kind].empty()) continue;
                describe_units(*status.add_units(), account, kind, account.in_use.units,
                               account.unhealthy);
            }
        }
    }
    for (const Account& account : accounts) {
        const Device& device = *account.device;
        if (!device.assignment().present && device.assignment().pool == nullptr) continue;
        describe_device(*status.add_devices(), account);
        for (const auto* leases : {&device.report().leases, &device.report().reset_leases}) {
            for (const Lease& lease : *leases) {
                describe_lease(*status.add_leases(), lease, device);
            }
        }
    }
    return status;
}

}  // namespace verbshare
