#pragma once

#include "agent/devices/device_set.h"
#include "agent/pods/pod_request.h"

namespace verbshare {

using Attempt = std::function<Result<Handout>(DeviceState&)>;

// One device's part of an errand. `plan` runs on the loop and gives what to run on that device's
// thread. After EAGAIN both run again, so a wait never acts on what was true when it began.
struct Step {
    std::string address;
    std::function<Attempt()> plan;
};

// Runs the steps side by side, and answers with their handouts in order, or with the first error.
// EBUSY if a step still gives EAGAIN after `timeout`, and ETIMEDOUT if its device is still at work
// long after that.
Ticket run_errand(EventLoop& loop, DeviceSet& devices, std::vector<Step> steps,
                  std::chrono::milliseconds timeout, Answer answer);

}  // namespace verbshare
