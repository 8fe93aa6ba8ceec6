#pragma once

#include <string>
#include <vector>

#include "base/host/files.h"
#include "proto/kubelet/device_plugin.pb.h"
#include "proto/state_dir.h"
#include "proto/unit.h"

// What the inventory means to the kubelet.
namespace verbshare::plugin {

using Ids = google::protobuf::RepeatedPtrField<std::string>;

// The kubelet drops the stream of a plugin that sends a larger message.
inline constexpr size_t kMaxListSize = 4 << 20;

// Refuses an inventory with a name that is not fit to be part of a path or a device ID.
Result<> check_inventory(const pb::Inventory& inventory);

// These return null if there is none.
const pb::Resource* find_resource(const pb::Inventory& inventory, std::string_view name);
const pb::Offer* find_offer(const pb::Resource& resource, std::string_view address);
// The resource with the other kind of unit on the same devices.
const pb::Resource* find_sibling(const pb::Inventory& inventory, const pb::Resource& resource);

struct Listing {
    std::string bytes;    // a v1beta1::DeviceList
    size_t left_out = 0;  // units that would have made it too large
};

// Which units are listed does not depend on their health.
Listing list_units(const pb::Resource& resource, bool all_unhealthy);

// Sorted. EINVAL for a malformed or repeated ID.
Result<std::vector<Unit>> parse_units(const Ids& ids);
// The same, but there must be some, and `resource` must list them all.
Result<std::vector<Unit>> parse_listed_units(const Ids& ids, const pb::Resource& resource);
Error no_units();

// What a container gets with the grant of these listed units.
v1beta1::ContainerEdits container_edits(const pb::Resource& resource,
                                        const std::vector<Unit>& units, const Path& grant,
                                        const Path& pod_files /* or empty */);

}  // namespace verbshare::plugin
