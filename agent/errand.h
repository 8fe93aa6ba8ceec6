#pragma once

#include "agent/devices/device_set.h"
#include "agent/pods/pod_request.h"

namespace verbshare {

// One device's part of an errand. It runs on that device's thread, and again after EAGAIN.
struct Step {
    std::string address;
    std::function<Result<Handout>(DeviceState&)> run;
};

// Runs the steps side by side, and answers with their handouts in order, or with the first error.
// EBUSY if a step still gives EAGAIN after `timeout`, and ETIMEDOUT if its device is still at work
// long after that.
Ticket run_errand(EventLoop& loop, DeviceSet& devices, std::vector<Step> steps,
                  std::chrono::milliseconds timeout, Answer answer);

}  // namespace verbshare
