#include "plugin/metrics/collectors.h"

#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <numeric>

namespace verbshare::plugin {
namespace {

using prometheus::Labels;
using prometheus::Registry;

auto& gauges(Registry& out, const std::string& name, const char* help) {
    return prometheus::BuildGauge().Name("verbshare_" + name).Help(help).Register(out);
}

auto& counters(Registry& out, const std::string& name, const char* help) {
    return prometheus::BuildCounter().Name("verbshare_" + name).Help(help).Register(out);
}

Labels with(Labels labels, const char* name, const std::string& value) {
    labels[name] = value;
    return labels;
}

void collect_devices(Registry& out, const pb::Status& status) {
    auto& info =
        gauges(out, "device_info", "A device of a pool, with its present name and firmware.");
    auto& healthy = gauges(out, "device_healthy", "Whether it has no fault.");
    auto& fault = gauges(out, "device_fault", "Why some or all of a device's units are Unhealthy.");
    auto& resets =
        counters(out, "device_resets_total", "Resets of a device since the agent started.");
    for (const pb::DeviceStatus& device : status.devices()) {
        if (device.pool().empty()) continue;
        const Labels place{{"pool", device.pool()}, {"device", device.address()}};
        info.Add(with(with(place, "name", device.name()), "firmware", device.firmware())).Set(1);
        healthy.Add(place).Set(device.has_fault() ? 0 : 1);
        if (device.has_fault()) fault.Add(with(place, "reason", device.fault().reason())).Set(1);
        resets.Add(place).Increment(device.resets());
    }
}

void collect_units(Registry& out, const pb::Status& status, bool broken) {
    auto& units = gauges(out, "units", "Advertised units that are free, granted or unhealthy.");
    auto& offered = gauges(out, "claims_offered", "Whether the DRA driver offers the pool.");
    for (const pb::UnitStatus& row : status.units()) {
        const Labels offer{
            {"pool", row.pool()}, {"device", row.device()}, {"resource", row.resource()}};
        const bool is_offered = std::ranges::count(status.registered(), row.resource()) > 0;
        if (row.dra()) offered.Add({{"pool", row.pool()}}).Set(is_offered ? 1 : 0);
        const uint32_t free = broken ? 0 : row.free();
        units.Add(with(offer, "state", "free")).Set(free);
        units.Add(with(offer, "state", "granted")).Set(row.granted());
        units.Add(with(offer, "state", "unhealthy")).Set(row.unhealthy() + row.free() - free);
    }
}

void collect_leases(Registry& out, const pb::Status& status, int64_t now_unix_seconds) {
    auto& leases = gauges(out, "leases", "Leases that are ready, open, draining or reset.");
    auto& draining = gauges(out, "lease_draining_seconds",
                            "How long the oldest draining lease has been draining, or 0.");
    for (const pb::DeviceStatus& device : status.devices()) {
        if (device.pool().empty()) continue;
        const Labels place{{"pool", device.pool()}, {"device", device.address()}};
        for (const char* state : {"ready", "open", "draining", "reset"}) {
            leases.Add(with(place, "state", state));
        }
        draining.Add(place);
    }
    for (const pb::LeaseStatus& lease : status.leases()) {
        const Labels place{{"pool", lease.pool()}, {"device", lease.device()}};
        leases.Add(with(place, "state", lease.state())).Increment();
        if (lease.state() != "draining") continue;
        prometheus::Gauge& oldest = draining.Add(place);
        oldest.Set(std::max<double>(oldest.Value(), now_unix_seconds - lease.since_unix_seconds()));
    }
}

Labels owner_labels(const pb::Container& container, const std::string& device) {
    return {{"namespace", container.namespace_()},
            {"pod", container.pod()},
            {"container", container.name()},
            {"device", device}};
}

void collect_containers(Registry& out, const pb::Status& status) {
    auto& quota = gauges(out, "container_quota", "Pages or VARs in a container's lease.");
    auto& used = gauges(out, "container_used",
                        "Pages or VARs that a container uses, which may exceed its quota.");
    auto& non_cached = gauges(out, "container_non_cached_pages",
                              "Pages that a container uses as dedicated non-cached ones.");
    auto& objects = gauges(out, "container_objects", "Verbs objects in a container's lease.");
    auto& findings = gauges(out, "lease_findings", "Leases in which the audit has found this.");
    for (const pb::LeaseStatus& lease : status.leases()) {
        const Labels owner = owner_labels(lease.container(), lease.device());
        // Even with no name, so that an alert does not depend on PodResources.
        for (const std::string& finding : lease.findings()) {
            findings.Add(with(owner, "finding", finding)).Increment();
        }
        if (lease.container().pod().empty() ||
            (lease.state() != "ready" && lease.state() != "open"))
            continue;
        quota.Add(with(owner, "kind", "page")).Increment(lease.page_quota());
        quota.Add(with(owner, "kind", "var")).Increment(lease.var_quota());
        used.Add(with(owner, "kind", "page")).Increment(lease.pages_used());
        used.Add(with(owner, "kind", "var")).Increment(lease.vars_used());
        non_cached.Add(owner).Increment(lease.non_cached_pages_used());
        for (const auto& [type, count] : {std::pair{"qp", lease.qps()},
                                          {"cq", lease.cqs()},
                                          {"mr", lease.mrs()},
                                          {"pd", lease.pds()},
                                          {"devx", lease.devx_objects()}}) {
            objects.Add(with(with(owner, "pool", lease.pool()), "type", type)).Increment(count);
        }
    }
    auto& notices = gauges(out, "container_notice", "What a container's owner should be told.");
    for (const pb::Notice& notice : status.notices()) {
        const Labels owner = owner_labels(notice.container(), notice.device());
        notices.Add(with(with(owner, "pool", notice.pool()), "reason", notice.reason())).Set(1);
    }
}

void collect_opens(Registry& out, const pb::OpenStatistics& opens) {
    auto& total = counters(out, "opens_total", "Requests from pods to open a lease.");
    auto& duration = prometheus::BuildHistogram()
                         .Name("verbshare_open_duration_seconds")
                         .Help("How long the agent took to answer them.")
                         .Register(out);
    const std::vector<double> bounds(opens.bounds_seconds().begin(), opens.bounds_seconds().end());
    for (const pb::OpenStatistics::Series& series : opens.series()) {
        const Labels result{{"result", series.result()}};
        total.Add(result).Increment(series.count());
        std::vector<double> counts(series.cumulative_counts().begin(),
                                   series.cumulative_counts().end());
        counts.resize(bounds.size() + 1, series.count());
        std::adjacent_difference(counts.begin(), counts.end(), counts.begin());
        duration.Add(result, bounds).ObserveMultiple(counts, series.sum_seconds());
    }
}

}  // namespace

void CallCounter::count(const std::string& resource, const std::string& method, bool ok) {
    const Labels call{{"resource", resource}, {"method", method}};
    // Both series are made, since one that starts at 1 shows no increase.
    Add(with(call, "result", "ok")).Increment(ok ? 1 : 0);
    Add(with(call, "result", "error")).Increment(ok ? 0 : 1);
}

std::string render_metrics(const PluginReport& plugin, const pb::Status* agent,
                           int64_t now_unix_seconds) {
    Registry out;
    gauges(out, "build_info", "The plugin's version.").Add({{"version", VERBSHARE_VERSION}}).Set(1);
    gauges(out, "agent_connected", "Whether the agent answered this scrape.")
        .Add({})
        .Set(agent != nullptr ? 1 : 0);
    gauges(out, "node_broken", "Whether every unit is Unhealthy because no container could start.")
        .Add({})
        .Set(plugin.broken.empty() ? 0 : 1);
    auto& registered =
        gauges(out, "kubelet_registered", "Whether the kubelet is watching the resource.");
    for (const auto& [resource, trouble] : plugin.trouble) {
        registered.Add({{"resource", resource}}).Set(trouble.empty() ? 1 : 0);
    }
    if (agent != nullptr) {
        collect_devices(out, *agent);
        collect_units(out, *agent, !plugin.broken.empty());
        collect_leases(out, *agent, now_unix_seconds);
        collect_containers(out, *agent);
        collect_opens(out, agent->opens());
    }
    const prometheus::TextSerializer text;
    return text.Serialize(out.Collect()) + text.Serialize(plugin.calls);
}

Result<> check_ready(const PluginReport& plugin, const Result<pb::Reply>& status) {
    if (!plugin.broken.empty()) return fail(EIO, plugin.broken);
    if (!status) return status.error();
    if (!status->status().ready()) return fail(EAGAIN, "the agent is still trying its devices");
    if (!plugin.agent_there) return plugin.agent_there;
    for (const auto& [resource, trouble] : plugin.trouble) {
        if (!trouble.empty()) return fail(ENOTCONN, resource, " is not registered: ", trouble);
    }
    return {};
}

}  // namespace verbshare::plugin
