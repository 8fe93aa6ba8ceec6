// The accounts as the inventory: what the plugin and the DRA driver offer.

#include "agent/reports/accounts.h"

namespace verbshare {
namespace {

bool offers(const PoolConfig& pool, pb::UnitKind kind) {
    if (kind == pb::UNIT_KIND_BUNDLE) return pool.bundle && pool.bundle->count != 0U;
    return (kind == pb::UNIT_KIND_VAR ? pool.vars : pool.thread_domains) != 0U;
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
