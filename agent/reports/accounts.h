#pragma once

#include <map>

#include "agent/devices/health.h"

namespace verbshare {

// Who has which of one device's units.
struct Account {
    const Device* device = nullptr;
    // The name under which each kind is advertised. Empty if it is not.
    std::array<std::string, kUnitKinds.size()> resources;
    // What containers have, with or without a lease.
    LeaseRequest in_use;
    // Those that neither the kubelet nor the DRA driver may hand out.
    UnitSet unhealthy;
    pb::Fault fault;
};

// Who has which of a pool's bundles.
struct BundleAccount {
    std::vector<const Account*> devices;  // those that a new bundle is on
    uint32_t count = 0;
    UnitSet in_use;
    UnitSet unhealthy;
    pb::Fault fault;  // of a device that makes some Unhealthy
};

BundleAccount count_bundles(const PoolConfig& pool, const std::vector<Account>& accounts);

// In order of address.
std::vector<Account> draw_up_accounts(const Config& config,
                                      const std::map<std::string, Device>& devices,
                                      const Grants& grants_in_use);

// The devices that offer units: those of one pool, or with null those of all.
std::vector<const DeviceInfo*> offered_devices(const PoolConfig* pool,
                                               const std::vector<Account>& accounts);

pb::Inventory make_inventory(const Config& config, const std::vector<Account>& accounts);
// The part of the status that is about pools, devices, units and leases.
pb::Status describe_node(const Config& config, const std::vector<Account>& accounts);
// What containers' owners should be told.
void add_notices(pb::Status& status, const std::vector<Account>& accounts, const Grants& grants);

// For people and for other processes, as the wall clock reads now.
int64_t unix_seconds_of(Clock::time_point time);

}  // namespace verbshare
