#include "plugin/metrics.h"

#include <algorithm>

#include "plugin/exposition.h"

namespace verbshare::plugin {
namespace {

using Values = Family::Values;

void add_kubelet(Exposition& out, const KubeletReport& kubelet) {
    Family& registered = out.add("kubelet_registered", {"resource"},
                                 "Whether the kubelet is watching the resource.");
    for (const auto& [resource, trouble] : kubelet.trouble) {
        registered[{resource}] = trouble.empty() ? 1 : 0;
    }
    Family& calls = out.add("kubelet_calls_total", {"resource", "method", "result"},
                            "Calls from the kubelet.", MetricType::kCounter);
    for (const auto& [kind, count] : kubelet.calls) {
        calls[{kind.resource, kind.method, kind.ok ? "ok" : "error"}] = count;
    }
}

void add_devices(Exposition& out, const pb::Status& status) {
    Family& info = out.add("device_info", {"pool", "device", "name", "firmware"},
                           "A device of a pool, with its present name and firmware.");
    Family& healthy = out.add("device_healthy", {"pool", "device"}, "Whether it has no fault.");
    Family& fault = out.add("device_fault", {"pool", "device", "reason"},
                            "Why some or all of a device's units are Unhealthy.");
    Family& resets = out.add("device_resets_total", {"pool", "device"},
                             "Resets of a device since the agent started.", MetricType::kCounter);
    for (const pb::DeviceStatus& device : status.devices()) {
        const std::string& pool = device.pool();
        if (pool.empty()) continue;
        info[{pool, device.address(), device.name(), device.firmware()}] = 1;
        healthy[{pool, device.address()}] = device.has_fault() ? 0 : 1;
        if (device.has_fault()) fault[{pool, device.address(), device.fault().reason()}] = 1;
        resets[{pool, device.address()}] = device.resets();
    }
    Family& units = out.add("units", {"pool", "device", "resource", "state"},
                            "Advertised units that are free, granted or unhealthy.");
    for (const pb::UnitStatus& row : status.units()) {
        units[{row.pool(), row.device(), row.resource(), "free"}] = row.free();
        units[{row.pool(), row.device(), row.resource(), "granted"}] = row.granted();
        units[{row.pool(), row.device(), row.resource(), "unhealthy"}] = row.unhealthy();
    }
}

void add_leases(Exposition& out, const pb::Status& status, int64_t now_unix_seconds) {
    Family& leases =
        out.add("leases", {"pool", "device", "state"}, "Leases that are ready, open or draining.");
    Family& draining = out.add("lease_draining_seconds", {"pool", "device"},
                               "How long the oldest draining lease has been draining, or 0.");
    for (const pb::DeviceStatus& device : status.devices()) {
        if (device.pool().empty()) continue;
        for (const char* state : {"ready", "open", "draining"}) {
            leases[{device.pool(), device.address(), state}] = 0;
        }
        draining[{device.pool(), device.address()}] = 0;
    }
    for (const pb::LeaseStatus& lease : status.leases()) {
        ++leases[{lease.pool(), lease.device(), lease.state()}];
        if (lease.state() != "draining") continue;
        double& oldest = draining[{lease.pool(), lease.device()}];
        oldest = std::max<double>(oldest, now_unix_seconds - lease.since_unix_seconds());
    }
}

void add_containers(Exposition& out, const pb::Status& status) {
    const Values labels{"namespace", "pod", "container", "device", "kind"};
    Family& quota = out.add("container_quota", labels, "Pages or VARs in a container's lease.");
    Family& used = out.add("container_used", labels,
                           "Pages or VARs that a container uses, which may exceed its quota.");
    Family& findings =
        out.add("lease_findings", {"namespace", "pod", "container", "device", "finding"},
                "Leases in which the audit has found this.");
    for (const pb::LeaseStatus& lease : status.leases()) {
        const pb::Container& owner = lease.container();
        const auto with = [&](const std::string& last) {
            return Values{owner.namespace_(), owner.pod(), owner.name(), lease.device(), last};
        };
        // Even with no name, so that an alert does not depend on PodResources.
        for (const std::string& finding : lease.findings()) {
            ++findings[with(finding)];
        }
        if (owner.pod().empty() || lease.state() == "draining") continue;
        quota[with("page")] += lease.page_quota();
        quota[with("var")] += lease.var_quota();
        used[with("page")] += lease.pages_used();
        used[with("var")] += lease.vars_used();
    }
}

void add_opens(Exposition& out, const pb::OpenStatistics& opens) {
    Family& total = out.add("opens_total", {"result"}, "Requests from pods to open a lease.",
                            MetricType::kCounter);
    Family& duration = out.add("open_duration_seconds", {"result"},
                               "How long the agent took to answer them.", MetricType::kHistogram);
    for (const pb::OpenStatistics::Series& series : opens.series()) {
        total[{series.result()}] = series.count();
        Family::Series& histogram = duration.series[{series.result()}];
        histogram.value = series.count();
        histogram.sum = series.sum_seconds();
        const int buckets = std::min(opens.bounds_seconds_size(), series.cumulative_counts_size());
        for (int i = 0; i < buckets; ++i) {
            histogram.at_most[opens.bounds_seconds(i)] = series.cumulative_counts(i);
        }
    }
}

}  // namespace

std::string render_metrics(const KubeletReport& kubelet, const pb::Status* agent,
                           int64_t now_unix_seconds) {
    Exposition out;
    out.add("build_info", {"version"}, "The plugin's version.")[{VERBSHARE_VERSION}] = 1;
    out.add("agent_connected", {}, "Whether the agent answered this scrape.")[{}] =
        agent != nullptr ? 1 : 0;
    add_kubelet(out, kubelet);
    if (agent != nullptr) {
        add_devices(out, *agent);
        add_leases(out, *agent, now_unix_seconds);
        add_containers(out, *agent);
        add_opens(out, agent->opens());
    }
    return out.text();
}

Result<> check_ready(const KubeletReport& kubelet, const Result<pb::Reply>& status) {
    if (!status) return status.error();
    if (!status->status().ready()) return fail(EAGAIN, "the agent is still trying its devices");
    for (const auto& [resource, trouble] : kubelet.trouble) {
        if (!trouble.empty()) return fail(ENOTCONN, resource, " is not registered: ", trouble);
    }
    return {};
}

}  // namespace verbshare::plugin
