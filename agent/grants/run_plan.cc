#include <algorithm>

#include "agent/grants/runs.h"
#include "proto/placement.h"

namespace verbshare {
namespace {

// What one pool has free of one kind.
struct Supply {
    std::vector<Unit> free;                               // sorted
    std::map<std::string, const pb::Resource*> resource;  // by address
    pb::Placement placement = pb::PLACEMENT_PACK;
    std::string fault;  // of any one device
};

Supply supply_of(const pb::Inventory& inventory, const std::string& pool, pb::UnitKind kind) {
    Supply supply;
    for (const pb::Resource* resource : all_resources(inventory)) {
        if (resource->pool() != pool || resource->kind() != kind) continue;
        supply.placement = resource->placement();
        for (const pb::Offer& offer : resource->offers()) {
            supply.resource[offer.address()] = resource;
            const std::string where = offer.address().empty() ? "" : offer.address() + ": ";
            if (offer.has_fault()) supply.fault = " (" + where + offer.fault().message() + ")";
            for (uint32_t index = 0; index < offer.units(); ++index) {
                if (!std::binary_search(offer.unhealthy().begin(), offer.unhealthy().end(), index))
                    supply.free.push_back(
                        {.address = offer.address(), .kind = kind, .index = index});
            }
        }
    }
    std::sort(supply.free.begin(), supply.free.end());
    return supply;
}

// Adds a grant of `count` units, and notes their devices in `sibling`. False if there are too few.
bool add_grant(std::vector<pb::GrantRecord>& records, const Supply& supply, uint32_t count,
               SiblingHints& sibling) {
    if (count == 0) return true;
    const auto units = place({supply.free, {}, count, supply.placement, sibling});
    if (!units) return false;
    records.push_back(make_record(*supply.resource.at(units->front().address), *units));
    for (const Unit& unit : *units) {
        sibling.devices.insert(unit.address);
    }
    return true;
}

}  // namespace

Result<std::vector<pb::GrantRecord>> plan_run(const pb::Inventory& inventory,
                                              const pb::RunRequest& request) {
    if (request.td_units() == 0 && request.var_units() == 0 && request.bundles() == 0)
        return fail(EINVAL, "a run needs a unit").with_fix("pass --bundle, --td or --var");
    std::vector<std::string> pools;
    for (const pb::Resource* resource : all_resources(inventory)) {
        const bool chosen = request.pool().empty() || request.pool() == resource->pool();
        if (chosen && std::ranges::count(pools, resource->pool()) == 0)
            pools.push_back(resource->pool());
    }
    if (pools.empty())
        return fail(ENOENT, "no such pool has a device").with_fix("see verbsharectl devices");

    Text<600> supplies;
    for (const std::string& pool : pools) {
        const Supply tds = supply_of(inventory, pool, pb::UNIT_KIND_TD);
        const Supply vars = supply_of(inventory, pool, pb::UNIT_KIND_VAR);
        // Unlike a pod's, a run's need of the other kind is known.
        SiblingHints sibling;
        for (const auto& [address, free] : count_by_device(vars.free)) {
            sibling.room[address] = std::min(free, request.var_units());
        }
        std::vector<pb::GrantRecord> records;
        const Supply bundles = supply_of(inventory, pool, pb::UNIT_KIND_BUNDLE);
        if (SiblingHints none; !add_grant(records, bundles, request.bundles(), none)) {
            supplies.append("; pool ", pool, " has no free bundle", bundles.fault);
            continue;
        }
        if (add_grant(records, tds, request.td_units(), sibling)) {
            sibling.room.clear();
            if (add_grant(records, vars, request.var_units(), sibling)) return records;
        }
        supplies.append("; pool ", pool, " has ", tds.free.size(), " and ", vars.free.size(),
                        " free", tds.fault.empty() ? vars.fault : tds.fault);
    }
    return fail(ENOSPC, "no room for ", request.bundles() > 0 ? "a bundle, " : "",
                request.td_units(), " TD and ", request.var_units(), " VAR units", supplies)
        .with_fix("ask for fewer, or see verbsharectl devices");
}

}  // namespace verbshare
