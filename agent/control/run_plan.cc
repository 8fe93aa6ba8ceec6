#include "agent/control/run_plan.h"

#include <algorithm>
#include <map>

#include "proto/unit.h"

namespace verbshare {
namespace {

using Wanted = std::array<uint32_t, 2>;  // by kind

// What one device has free of each kind.
struct Shelf {
    std::array<const pb::Resource*, 2> resources{};
    std::array<const pb::Offer*, 2> offers{};

    uint32_t free(size_t kind) const {
        return offers[kind] != nullptr ? offers[kind]->units() - offers[kind]->unhealthy_size() : 0;
    }
};

std::vector<Shelf> shelves_of(const pb::Inventory& inventory, const std::string& pool) {
    std::map<std::string, Shelf> by_address;
    for (const pb::Resource& resource : inventory.resources()) {
        if (resource.pool() != pool || !pb::UnitKind_IsValid(resource.kind())) continue;
        for (const pb::Offer& offer : resource.offers()) {
            by_address[offer.address()].resources[resource.kind()] = &resource;
            by_address[offer.address()].offers[resource.kind()] = &offer;
        }
    }
    std::vector<Shelf> shelves;
    shelves.reserve(by_address.size());
    for (const auto& [address, shelf] : by_address) {
        shelves.push_back(shelf);
    }
    return shelves;
}

// Empty if the shelves have too little.
std::vector<pb::GrantRecord> take(const std::vector<Shelf>& shelves, Wanted wanted) {
    std::vector<pb::GrantRecord> records;
    for (const pb::UnitKind kind : {pb::UNIT_KIND_TD, pb::UNIT_KIND_VAR}) {
        if (wanted[kind] == 0) continue;
        pb::GrantRecord& record = records.emplace_back();
        for (const Shelf& shelf : shelves) {
            const pb::Offer* offer = shelf.offers[kind];
            if (offer == nullptr || wanted[kind] == 0) continue;
            record.set_resource(shelf.resources[kind]->name());
            record.set_pool(shelf.resources[kind]->pool());
            for (uint32_t index = 0; index < offer->units() && wanted[kind] > 0; ++index) {
                if (std::binary_search(offer->unhealthy().begin(), offer->unhealthy().end(), index))
                    continue;
                record.add_units(unit_id(offer->address(), kind, index));
                --wanted[kind];
            }
        }
        if (wanted[kind] > 0) return {};
    }
    return records;
}

std::string describe(const std::string& pool, const std::vector<Shelf>& shelves) {
    Wanted free{};
    std::string fault;
    for (const Shelf& shelf : shelves) {
        for (size_t kind = 0; kind < free.size(); ++kind) {
            free[kind] += shelf.free(kind);
            const pb::Offer* offer = shelf.offers[kind];
            if (offer != nullptr && offer->has_fault())
                fault = " (" + offer->address() + ": " + offer->fault().message() + ")";
        }
    }
    return Text<511>("; pool ", pool, " has ", free[0], " and ", free[1], " free", fault).c_str();
}

}  // namespace

Result<std::vector<pb::GrantRecord>> plan_run(const pb::Inventory& inventory,
                                              const pb::RunRequest& request) {
    const Wanted wanted{request.td_units(), request.var_units()};
    if (wanted == Wanted{})
        return fail(EINVAL, "a run needs a unit").with_fix("pass --td or --var");
    std::vector<std::string> pools;
    for (const pb::Resource& resource : inventory.resources()) {
        const bool chosen = request.pool().empty() || request.pool() == resource.pool();
        if (chosen && std::ranges::count(pools, resource.pool()) == 0)
            pools.push_back(resource.pool());
    }
    if (pools.empty())
        return fail(ENOENT, "no such pool has a device").with_fix("see verbsharectl devices");

    std::string supply;
    for (const std::string& pool : pools) {
        const std::vector<Shelf> shelves = shelves_of(inventory, pool);
        for (const Shelf& shelf : shelves) {
            if (auto records = take({shelf}, wanted); !records.empty()) return records;
        }
        if (auto records = take(shelves, wanted); !records.empty()) return records;
        supply += describe(pool, shelves);
    }
    return fail(ENOSPC, "no room for ", wanted[0], " TD and ", wanted[1], " VAR units", supply)
        .with_fix("ask for fewer, or see verbsharectl devices");
}

}  // namespace verbshare
