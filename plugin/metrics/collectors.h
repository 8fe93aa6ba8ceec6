#pragma once

#include <prometheus/counter.h>
#include <prometheus/family.h>

#include <map>
#include <string>

#include "base/result.h"
#include "proto/control.pb.h"

namespace verbshare::plugin {

// The kubelet's calls. Any thread may count one.
struct CallCounter : prometheus::Family<prometheus::Counter> {
    CallCounter() : Family("verbshare_kubelet_calls_total", "Calls from the kubelet.", {}) {}
    void count(const std::string& resource, const std::string& method, bool ok);
};

// The plugin's own part of the metrics.
struct PluginReport {
    // For each resource, why it is not registered. Empty if it is.
    std::map<std::string, std::string> trouble;
    std::vector<prometheus::MetricFamily> calls;
    std::string broken;  // why every unit is Unhealthy, if they are
    Result<> agent_there;
};

// In Prometheus's text format. The agent's series are made anew, so each goes with its subject.
std::string render_metrics(const PluginReport& plugin, const pb::Status* agent /* or null */,
                           int64_t now_unix_seconds);

// Why the node cannot serve pods, or nothing.
Result<> check_ready(const PluginReport& plugin, const Result<pb::Reply>& status);

}  // namespace verbshare::plugin
