#pragma once

#include <compare>
#include <map>
#include <string>

#include "base/result.h"
#include "proto/control.pb.h"

namespace verbshare::plugin {

struct CallKind {
    std::string resource;
    std::string method;
    bool ok;

    auto operator<=>(const CallKind&) const = default;  // NOLINT(modernize-use-nullptr)
};

// The plugin's own part of the metrics.
struct PluginReport {
    // For each resource, why it is not registered. Empty if it is.
    std::map<std::string, std::string> trouble;
    std::map<CallKind, uint64_t> calls;
    std::string broken;  // why every unit is Unhealthy, if they are
};

// In Prometheus's text format. Nothing is kept between scrapes, so a series goes with its subject.
std::string render_metrics(const PluginReport& plugin, const pb::Status* agent /* or null */,
                           int64_t now_unix_seconds);

// Why the node cannot serve pods, or nothing.
Result<> check_ready(const PluginReport& plugin, const Result<pb::Reply>& status);

}  // namespace verbshare::plugin
