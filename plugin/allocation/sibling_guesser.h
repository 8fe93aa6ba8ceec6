#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/host/event_loop.h"
#include "plugin/allocation/owners.h"
#include "proto/placement.h"

namespace verbshare::plugin {

// Guesses what placement needs to know of a container's other kind of unit. The kubelet's calls
// name no container, and its resources come in any order; but it admits one container at a time, so
// the other kind is either the last Allocate or still to come.
class SiblingGuesser {
public:
    void note_available(const std::string& resource, const std::vector<Unit>& available);
    void note_allocated(const std::string& resource, std::vector<Unit> units,
                        Clock::time_point now);

    // For a request for `resource` that came at `now`. `owners` is null if PodResources failed.
    SiblingHints hints(const pb::Resource& resource, const pb::Resource& sibling,
                       const Owners* owners, Clock::time_point now) const;

private:
    struct Allocation {
        std::string resource;
        std::vector<Unit> units;
        Clock::time_point time;
    };
    struct Demand {
        std::optional<DeviceCounts> free;  // as last seen, less what was allocated since
        uint32_t largest = 1;
    };

    bool continues_last(const std::string& resource, const Owners* owners,
                        Clock::time_point now) const;
    DeviceCounts room_for(const pb::Resource& sibling, const Owners* owners) const;

    Allocation last_;
    Allocation before_last_;
    std::map<std::string, Demand> demand_;  // by resource
};

}  // namespace verbshare::plugin
