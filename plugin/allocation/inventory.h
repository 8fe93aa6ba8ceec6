#pragma once

#include <string>
#include <vector>

#include "proto/placement.h"

// Checks the agent's inventory, and the kubelet's device IDs against it.
namespace verbshare::plugin {

using Ids = google::protobuf::RepeatedPtrField<std::string>;

bool is_resource_name(std::string_view name);
// Refuses an inventory with a name that is not fit to be part of a path or a device ID.
Result<> check_inventory(const pb::Inventory& inventory);

// These return null if there is none.
const pb::Resource* find_resource(const pb::Inventory& inventory, std::string_view name);
// The -var resource on the devices of a -td one, or the other way round.
const pb::Resource* find_sibling(const pb::Inventory& inventory, const pb::Resource& resource);
bool offers_unit(const pb::Resource& resource, const Unit& unit);

// Sorted. EINVAL for a malformed or repeated ID.
Result<std::vector<Unit>> parse_units(const Ids& ids);
// The same, but there must be some, and `resource` must list them all.
Result<std::vector<Unit>> parse_listed_units(const Ids& ids, const pb::Resource& resource);

// A bundle takes over the name of another plugin's resource, and the kubelet then asks this plugin
// before it restarts that one's containers. They keep the device nodes that they were given.
bool is_of_earlier_plugin(const pb::Inventory& inventory, std::string_view resource,
                          const Ids& ids);

Error no_units();
Error no_longer_offered(const std::string& resource);

}  // namespace verbshare::plugin
