#pragma once

#include <string>
#include <vector>

#include "kube/api.pb.h"
#include "proto/placement.h"

namespace verbshare::kube {

// The units of one resource that the scheduler gave to one request of a claim. It becomes one
// grant.
struct Need {
    std::string request;
    // Its `preload` is as the claim's parameters say.
    pb::Resource resource;
    DeviceCounts counts;
};

// What an allocated claim asks of this node. An error is for the claim's author, and will not pass.
Result<std::vector<Need>> needs_of(const k8s::ResourceClaim& claim, const pb::Inventory& inventory,
                                   const std::string& node);

// As a container names it, which is without a subrequest.
std::string request_of(const k8s::ResourceClaim::Result& result);

}  // namespace verbshare::kube
