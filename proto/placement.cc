#include "proto/placement.h"

#include <algorithm>
#include <span>
#include <tuple>

namespace verbshare {
namespace {

struct Candidate {
    std::span<const Unit> free;
    bool has_required;
    bool has_sibling;
    uint32_t sibling_room;

    bool in_use() const { return has_required || has_sibling; }
};

std::vector<Candidate> candidates_among(const std::vector<Unit>& free,
                                        const PlacementRequest& request) {
    const DeviceCounts required = count_by_device(request.required);
    std::vector<Candidate> candidates;
    for (auto first = free.begin(); first != free.end();) {
        const std::string& address = first->address;
        const auto last = std::ranges::upper_bound(first, free.end(), address, {}, &Unit::address);
        const auto room = request.sibling.room.find(address);
        candidates.push_back(
            {.free = {first, last},
             .has_required = required.contains(address),
             .has_sibling = request.sibling.devices.contains(address),
             .sibling_room = room == request.sibling.room.end() ? 0 : room->second});
        first = last;
    }
    return candidates;
}

// The greatest is the best.
auto merit(const Candidate& device, size_t needed, pb::Placement placement) {
    const bool fits = device.free.size() >= needed;
    const auto free = static_cast<int64_t>(device.free.size());
    // A request that has to be split takes the largest parts, so as to need the fewest.
    const bool emptiest = !fits || placement == pb::PLACEMENT_SPREAD;
    return std::tuple(device.in_use(), fits, device.has_required, device.has_sibling,
                      fits ? device.sibling_room : 0, emptiest ? free : -free);
}

}  // namespace

Result<std::vector<Unit>> place(const PlacementRequest& request) {
    std::vector<Unit> free;
    free.reserve(request.available.size());
    std::ranges::set_difference(request.available, request.required, std::back_inserter(free));
    if (request.size < request.required.size() ||
        request.size > request.required.size() + free.size()) {
        return fail(EINVAL, "cannot choose ", request.size, " units when ", request.required.size(),
                    " are required and ", free.size(), " more are available");
    }

    std::vector<Unit> chosen = request.required;
    std::vector<Candidate> candidates = candidates_among(free, request);
    while (chosen.size() < request.size) {
        const size_t needed = request.size - chosen.size();
        const auto best = std::ranges::max_element(candidates, {}, [&](const Candidate& device) {
            // Better whole on a device of its own than split beside the other kind.
            const bool stays_whole = chosen.empty() && device.free.size() >= needed;
            return std::pair(stays_whole, merit(device, needed, request.placement));
        });
        // The lowest numbers, so that old grants are named again, and retired.
        const auto taken = best->free.first(std::min(needed, best->free.size()));
        chosen.insert(chosen.end(), taken.begin(), taken.end());
        candidates.erase(best);
    }
    return chosen;
}

const pb::Offer* find_offer(const pb::Resource& resource, std::string_view address) {
    const auto found = std::ranges::find(resource.offers(), address, &pb::Offer::address);
    return found == resource.offers().end() ? nullptr : &*found;
}

std::vector<const pb::Resource*> all_resources(const pb::Inventory& inventory) {
    std::vector<const pb::Resource*> all;
    for (const auto* resources : {&inventory.resources(), &inventory.claimable()}) {
        all.insert(all.end(), resources->pointer_begin(), resources->pointer_end());
    }
    return all;
}

pb::GrantRecord make_record(const pb::Resource& resource, const std::vector<Unit>& units) {
    pb::GrantRecord record;
    record.set_resource(resource.name());
    record.set_pool(resource.pool());
    record.set_preload(resource.preload());
    if (resource.has_bundle()) *record.mutable_bundle() = resource.bundle();
    for (const Unit& unit : units) {
        record.add_units(unit_id(unit));
    }
    return record;
}

DeviceCounts count_by_device(const std::vector<Unit>& units) {
    DeviceCounts counts;
    for (const Unit& unit : units) {
        ++counts[unit.address];
    }
    return counts;
}

}  // namespace verbshare
