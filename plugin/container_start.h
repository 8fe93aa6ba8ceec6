#pragma once

#include <functional>

#include "plugin/pod_lister.h"

namespace verbshare::plugin {

struct ContainerStart {
    std::string resource;
    std::vector<Unit> units;  // sorted
    Clock::time_point deadline;
    std::function<void(const Result<>&)> done;
};

// Has the agent pre-create a container's lease. Until the deadline, it waits for an agent that is
// away, and asks again if the agent dies before it answers.
void start_container(EventLoop& loop, const StateDir& state, PodLister& pods, ContainerStart start);

}  // namespace verbshare::plugin
