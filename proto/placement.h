#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "proto/unit.h"

namespace verbshare {

// A number for each device, by address.
using DeviceCounts = std::map<std::string, uint32_t>;

// What is known of the container's units of the other kind.
struct SiblingHints {
    // Where they are, if they have been allocated.
    std::set<std::string> devices;
    // If they may still be asked for: the more room a device has for them, the better.
    DeviceCounts room;
};

struct PlacementRequest {
    std::vector<Unit> available;  // sorted; may hold the required ones
    std::vector<Unit> required;   // sorted
    size_t size = 0;
    pb::Placement placement = pb::PLACEMENT_PACK;
    SiblingHints sibling;
};

// Chooses `size` units, with the required ones, on as few more devices as it can. Among devices
// that can hold the rest it prefers one that the container is already on, then one with room for
// its other kind of unit, then the fullest (pack) or the emptiest (spread).
Result<std::vector<Unit>> place(const PlacementRequest& request);

// Null if the resource is not offered on that device.
const pb::Offer* find_offer(const pb::Resource& resource, std::string_view address);
// Of both APIs.
std::vector<const pb::Resource*> all_resources(const pb::Inventory& inventory);

// The record of a grant of these units, with no time yet.
pb::GrantRecord make_record(const pb::Resource& resource, const std::vector<Unit>& units);

DeviceCounts count_by_device(const std::vector<Unit>& units);

}  // namespace verbshare
