#pragma once

#include <string>
#include <vector>

#include "base/host/files.h"
#include "plugin/allocation/owners.h"
#include "proto/kubelet/device_plugin.pb.h"
#include "proto/kubelet/pod_resources.pb.h"

// Translates to and from the kubelet's messages.
namespace verbshare::plugin {

// The kubelet drops the stream of a plugin that sends a larger message.
inline constexpr size_t kMaxListSize = 4 << 20;

// Empty if the inventory has no such resource. Which units are listed does not depend on their
// health.
v1beta1::ListAndWatchResponse list_units(const pb::Inventory& inventory, const std::string& name);

// Units are told from other plugins' devices by their form, since a pod may outlive its resource's
// place in the inventory.
Owners owners_in(const v1::ListPodResourcesResponse& pods, Clock::time_point asked);

}  // namespace verbshare::plugin
