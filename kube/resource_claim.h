#pragma once

#include <algorithm>
#include <string>

#include "kube/api.pb.h"

namespace verbshare::kube {

// Both must be object names.
inline std::string claim_path(const std::string& ns, const std::string& name) {
    return "/apis/resource.k8s.io/v1/namespaces/" + ns + "/resourceclaims/" + name;
}

// Of those that it is reserved for. Empty if there is none.
inline std::string first_pod_of(const k8s::ResourceClaim& claim) {
    const auto& consumers = claim.status().reserved_for();
    const auto pod = std::ranges::find(consumers, "pods", &k8s::ResourceClaim::Consumer::resource);
    return pod != consumers.end() ? pod->name() : "";
}

}  // namespace verbshare::kube
