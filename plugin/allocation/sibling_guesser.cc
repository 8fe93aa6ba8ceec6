#include "plugin/allocation/sibling_guesser.h"

#include <algorithm>

namespace verbshare::plugin {
namespace {

// Other plugins' calls may come between two of ours for one container.
constexpr auto kLongestAdmission = std::chrono::seconds(5);

void take_one(DeviceCounts& counts, const std::string& address) {
    const auto found = counts.find(address);
    if (found != counts.end() && found->second > 0) --found->second;
}

DeviceCounts healthy_units(const pb::Resource& resource) {
    DeviceCounts counts;
    for (const pb::Offer& offer : resource.offers()) {
        counts[offer.address()] =
            offer.units() - std::min<uint32_t>(offer.units(), offer.unhealthy_size());
    }
    return counts;
}

}  // namespace

void SiblingGuesser::note_available(const std::string& resource,
                                    const std::vector<Unit>& available) {
    demand_[resource].free = count_by_device(available);
}

void SiblingGuesser::note_allocated(const std::string& resource, std::vector<Unit> units,
                                    Clock::time_point now) {
    Demand& demand = demand_[resource];
    demand.largest = std::max<uint32_t>(demand.largest, units.size());
    for (const Unit& unit : units) {
        if (demand.free) take_one(*demand.free, unit.address);
    }
    before_last_ = std::exchange(last_, {resource, std::move(units), now});
}

SiblingHints SiblingGuesser::hints(const pb::Resource& resource, const pb::Resource& sibling,
                                   const Owners* owners, Clock::time_point now) const {
    SiblingHints hints{.room = room_for(sibling, owners)};
    if (last_.resource == sibling.name() && continues_last(resource.name(), owners, now)) {
        for (const Unit& unit : last_.units) {
            hints.devices.insert(unit.address);
        }
    }
    return hints;
}

bool SiblingGuesser::continues_last(const std::string& resource, const Owners* owners,
                                    Clock::time_point now) const {
    if (now - last_.time > kLongestAdmission) return false;
    if (owners != nullptr) {
        const Owner* owner = find_owner(*owners, last_.resource, last_.units);
        if (owner != nullptr) return !owner->units.contains(resource);
    }
    // Of TD, VAR and TD in a row, the VAR goes with whichever is nearer in time.
    return before_last_.resource != resource || now - last_.time < last_.time - before_last_.time;
}

DeviceCounts SiblingGuesser::room_for(const pb::Resource& sibling, const Owners* owners) const {
    const auto known = demand_.find(sibling.name());
    const Demand demand = known == demand_.end() ? Demand{} : known->second;
    DeviceCounts room = owners == nullptr && demand.free ? *demand.free : healthy_units(sibling);
    if (owners != nullptr) {
        for (const Owner& owner : owners->containers) {
            const auto held = owner.units.find(sibling.name());
            if (held == owner.units.end()) continue;
            for (const Unit& unit : held->second) {
                take_one(room, unit.address);
            }
        }
    }
    // Room beyond the largest request so far is no merit, or pack would spread.
    for (auto& [address, count] : room) {
        count = std::min(count, demand.largest);
    }
    return room;
}

}  // namespace verbshare::plugin
