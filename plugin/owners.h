#pragma once

#include <map>
#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "proto/kubelet/pod_resources.pb.h"
#include "proto/unit.h"

// What PodResources says of who has which units.
namespace verbshare::plugin {

struct Owner {
    pb::Container container;
    std::map<std::string, std::vector<Unit>> units;  // by resource, sorted
};

struct Owners {
    std::vector<Owner> containers;
    int64_t listed_unix_nanos = 0;
};

// The containers that have units. These are told from other plugins' devices by their form, since a
// pod may outlive its resource's place in the inventory.
std::vector<Owner> owners_in(const v1::PodList& pods);

// The container that has just these sorted units of `resource`, or null.
const Owner* find_owner(const Owners& owners, const std::string& resource,
                        const std::vector<Unit>& units);

pb::Request owners_request(const Owners& owners);

// namespace/pod/container
std::string display_name(const pb::Container& container);

}  // namespace verbshare::plugin
