#pragma once

#include <vector>

#include "base/host/files.h"
#include "proto/kubelet/device_plugin.pb.h"
#include "proto/unit.h"

namespace verbshare {

// Mounts, device nodes and variables. The plugin hands them to the kubelet as they are, and the DRA
// driver writes them as a CDI spec.
using ContainerEdits = v1beta1::ContainerAllocateResponse;

// What a container gets with the grant of these units, whose devices `resource` must offer.
// `name` is the grant's in the container, by default the resource's short name.
ContainerEdits container_edits(const pb::Resource& resource, const std::vector<Unit>& units,
                               const Path& grant, const Path& pod_files /* or empty */,
                               std::string_view name = {});

}  // namespace verbshare
