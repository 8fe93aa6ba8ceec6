#pragma once

#include <ctime>
#include <string>
#include <vector>

#include "agent/discovery/scan.h"

namespace verbshare {

// Keeps a local file of Node Feature Discovery (NFD), whose lines NFD turns into the node's labels.
class NodeLabels {
public:
    // With no directory it does nothing.
    explicit NodeLabels(Path directory) : directory_(std::move(directory)) {}

    // `devices` are those that offer units. The file expires unless this is called every few
    // minutes, so the labels outlast a restart of the agent, but not its removal.
    void publish(const std::vector<const DeviceInfo*>& devices, std::time_t now);

private:
    Path directory_;
    bool failing_ = false;
};

}  // namespace verbshare
