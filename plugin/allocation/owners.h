#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/host/event_loop.h"
#include "proto/control.pb.h"
#include "proto/unit.h"

namespace verbshare::plugin {

struct PodName {
    std::string namespace_name;
    std::string name;

    auto operator<=>(const PodName&) const = default;  // NOLINT(modernize-use-nullptr)
};
using PodNames = std::set<PodName>;

inline PodName pod_of(const pb::Container& container) {
    return {container.namespace_(), container.pod()};
}

struct Owner {
    pb::Container container;
    std::map<std::string, std::vector<Unit>> units;  // by resource, sorted
};

// What PodResources says of who has which units.
struct Owners {
    std::vector<Owner> containers;
    Clock::time_point asked;  // it says nothing of grants that were made later
    // It leaves out init containers, so one of these may have units all the same.
    PodNames pods_without_units;
};

// The container that has just these sorted units of `resource`, or null.
inline const Owner* find_owner(const Owners& owners, const std::string& resource,
                               const std::vector<Unit>& units) {
    for (const Owner& owner : owners.containers) {
        const auto found = owner.units.find(resource);
        if (found != owner.units.end() && found->second == units) return &owner;
    }
    return nullptr;
}

}  // namespace verbshare::plugin
