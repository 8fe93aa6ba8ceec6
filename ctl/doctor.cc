#include "ctl/doctor.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "ctl/report.h"
#include "ctl/terminal.h"

namespace verbshare::ctl {
namespace {

// Below this, a program's queues and one or two buffers are already too much.
constexpr int64_t kLeastMemlock = 64 << 20;
constexpr int64_t kLongestDrainSeconds = 60;

// The lines of one check. It passes if nothing is found.
class Findings {
public:
    Findings(report::Doctor& doctor, std::string name) : doctor_(doctor), name_(std::move(name)) {}

    void fail(const std::string& message, const std::string& fix) { add("fail", message, fix); }
    void warn(const std::string& message, const std::string& fix) { add("warn", message, fix); }
    template <typename Problems>
    void quote(const char* result, const Problems& problems) {
        for (const pb::Problem& problem : problems) {
            add(result, problem.cause(), problem.fix());
        }
    }
    void otherwise(const std::string& message) {
        if (!found_) add("ok", message, "");
    }

    void add(const std::string& result, const std::string& message, const std::string& fix) {
        found_ = true;
        if (result == "fail") doctor_.set_ok(false);
        report::Check& check = *doctor_.add_checks();
        check.set_name(name_);
        check.set_result(result);
        check.set_message(message);
        check.set_fix(fix);
    }

private:
    report::Doctor& doctor_;
    std::string name_;
    bool found_ = false;
};

// The check that a device's fault belongs to.
std::string_view check_of(const pb::Fault& fault) {
    const std::string& reason = fault.reason();
    if (reason == "port_down") return "ports";
    if (reason == "stock_short" || reason == "too_many_leases" || reason == "paused")
        return "stock";
    if (reason == "exclusive_netns") return "netns";
    if (reason == "no_rdma_cm") return "nodes";
    if (reason != "unusable") return "driver";
    const int code = fault.problem().code();
    return code == ENOENT || code == ENXIO || code == EACCES || code == EPERM ? "nodes" : "devx";
}

void quote_faults(Findings& findings, const pb::Status& status, std::string_view check) {
    Remarks faults;
    for (const pb::DeviceStatus& device : status.devices()) {
        const pb::Fault& fault = device.fault();
        if (!device.has_fault() || check_of(fault) != check) continue;
        // An agent of 0.1.0 sends only the sentence.
        fault.has_problem() ? faults.add(device.address(), fault.problem())
                            : faults.add(device.address(), fault.message());
    }
    findings.quote("fail", faults.problems());
}

size_t count_devices(const pb::Status& status, bool (*counts)(const pb::DeviceStatus&)) {
    return std::ranges::count_if(status.devices(), counts);
}

bool is_present_mlx5(const pb::DeviceStatus& device) {
    return device.mlx5() && !device.node().empty() && device.fault().reason() != "absent";
}

bool is_pooled(const pb::DeviceStatus& device) {
    return !device.pool().empty();
}

bool is_open(const pb::DeviceStatus& device) {
    const std::string& reason = device.fault().reason();
    return is_pooled(device) && (reason.empty() || reason == "port_down" ||
                                 reason == "stock_short" || reason == "too_many_leases");
}

void check_agent(Findings findings, const pb::Status& status) {
    if (!status.ready()) findings.warn("still trying its devices", "run this again in a moment");
    // With no device, the node's problems are the driver check's.
    if (count_devices(status, is_present_mlx5) > 0) findings.quote("fail", status.problems());
    if (status.version() != VERBSHARE_VERSION) {
        findings.warn(
            fmt::format("version {} answers, and verbsharectl {} may miss some of its problems",
                        status.version(), VERBSHARE_VERSION),
            "restart the agent if it was upgraded, or use its own verbsharectl");
    }
    findings.otherwise(fmt::format("version {} answers", status.version()));
}

void check_driver(Findings findings, const pb::Status& status) {
    quote_faults(findings, status, "driver");
    const size_t count = count_devices(status, is_present_mlx5);
    if (count > 0) return findings.otherwise(count_of(count, "mlx5 device"));
    findings.quote("fail", status.problems());
    if (status.problems().empty()) findings.fail("no mlx5 device", "run `modprobe mlx5_ib`");
}

// Passes only if there is a device to vouch for it.
void check_open(Findings findings, const pb::Status& status, std::string_view check,
                std::string_view passed) {
    quote_faults(findings, status, check);
    if (const size_t count = count_devices(status, is_open); count > 0) {
        findings.otherwise(fmt::format("{} {}", passed, count_of(count, "device")));
    }
}

void check_ports(Findings findings, const pb::Status& status) {
    quote_faults(findings, status, "ports");
    size_t active = 0;
    Remarks allowed;
    for (const pb::DeviceStatus& device : status.devices()) {
        if (!is_pooled(device)) continue;
        if (device.port_active()) {
            ++active;
        } else if (!device.has_fault()) {
            allowed.add(device.address(), "the port is down, which its pool allows",
                        "check the cable, the switch and the subnet manager");
        }
    }
    findings.quote("warn", allowed.problems());
    if (active > 0) findings.otherwise(count_of(active, "port") + " active");
}

void check_netns(Findings findings, const pb::Status& status) {
    if (status.exclusive_netns()) {
        findings.fail("exclusive RDMA netns mode hides the host's devices from pods",
                      "run `rdma system set netns shared`, or load ib_core with netns_mode=1");
    }
    findings.otherwise("shared RDMA netns mode");
}

void check_stock(Findings findings, const pb::Status& status) {
    quote_faults(findings, status, "stock");
    size_t pages = 0;
    size_t vars = 0;
    for (const pb::DeviceStatus& device : status.devices()) {
        pages += device.stock_pages();
        vars += device.stock_vars();
    }
    if (count_devices(status, is_open) > 0) {
        findings.otherwise(
            fmt::format("{} and {} in reserve", count_of(pages, "page"), count_of(vars, "VAR")));
    }
}

void check_pools(Findings findings, const pb::Status& status) {
    // The driver check has said why there is nothing to match.
    if (count_devices(status, is_present_mlx5) == 0) return;
    // One config serves nodes of every kind, so an empty pool beside a full one may be meant.
    const char* result = count_devices(status, is_pooled) == 0 ? "fail" : "warn";
    if (status.pools().empty()) findings.fail("the config has no pools", "add one");
    for (const pb::PoolStatus& pool : status.pools()) {
        if (pool.devices() > 0) continue;
        findings.add(result, pool.name() + " matches no device",
                     "`verbsharectl devices` names the key that rejected each");
    }
    if (status.units().empty() && count_devices(status, is_open) > 0) {
        findings.fail("no device offers a unit", "ask for a kind of unit that the devices have");
    }
    Remarks notes;
    for (const pb::DeviceStatus& device : status.devices()) {
        for (const pb::Problem& note : device.notes()) {
            if (is_pooled(device)) notes.add(device.address(), note);
        }
    }
    findings.quote("warn", notes.problems());
    findings.otherwise(fmt::format("{} with {}", count_of(status.pools_size(), "pool"),
                                   count_of(count_devices(status, is_pooled), "device")));
}

void check_leases(Findings findings, const pb::Status& status, int64_t now) {
    for (const pb::LeaseStatus& lease : status.leases()) {
        const std::string subject = owner_of(lease_report(lease)) + " on " + lease.device() + ": ";
        for (const std::string& finding : lease.findings()) {
            findings.warn(subject + finding, finding == "over-use"
                                                 ? "raise the container's limits, or end it"
                                                 : "restart the container if this lasts");
        }
        const int64_t age = now - lease.since_unix_seconds();
        if (lease.state() == "draining" && age > kLongestDrainSeconds) {
            findings.warn(subject + "draining for " + format_age(age),
                          "end the process that still maps or holds its context");
        }
    }
    findings.otherwise(count_of(status.leases_size(), "lease"));
}

void check_kubelet(Findings findings, const pb::Status& status, bool in_cluster) {
    if (!status.plugin_connected()) {
        return findings.add(in_cluster ? "fail" : "warn",
                            "no plugin is connected, so pods get no units",
                            "start verbshare-plugin with the same --state-dir, and see its log");
    }
    std::set<std::string> missing;
    for (const pb::UnitStatus& units : status.units()) {
        missing.insert(units.resource());
    }
    for (const std::string& resource : status.registered()) {
        missing.erase(resource);
    }
    if (!missing.empty()) {
        findings.fail("not registered: " + join(missing, ", "),
                      "check that the kubelet runs, and that --device-plugin-dir (the chart's "
                      "paths.devicePlugins) holds its socket");
    }
    findings.otherwise(count_of(status.registered_size(), "resource") + " registered");
}

// In a cluster, the agent's limit is the one that its runtime gives to every container.
void check_memlock(Findings findings, int64_t bytes, bool serves_pods) {
    if (bytes >= 0) {
        const std::string size = bytes >= 1 << 20 ? fmt::format("{} MiB", bytes >> 20)
                                                  : fmt::format("{} KiB", bytes >> 10);
        const std::string message = size + "; queues and registered memory count against it";
        const std::string fix =
            serves_pods
                ? "LimitMEMLOCK=infinity in containerd's unit"
                : "`ulimit -l unlimited` before a program, or LimitMEMLOCK=infinity in its unit";
        serves_pods&& bytes < kLeastMemlock ? findings.fail(message, fix)
                                            : findings.warn(message, fix);
    }
    findings.otherwise("unlimited");
}

}  // namespace

report::Doctor diagnose(const Result<pb::Status>& answer, const Circumstances& circumstances) {
    report::Doctor doctor;
    doctor.set_ok(true);
    if (!answer) {
        Findings(doctor, "agent").quote("fail", std::array{problem_of(answer.error())});
        return doctor;
    }
    const pb::Status& status = *answer;
    check_agent({doctor, "agent"}, status);
    check_driver({doctor, "driver"}, status);
    check_open({doctor, "nodes"}, status, "nodes", "the agent has opened");
    check_open({doctor, "devx"}, status, "devx", "works on");
    check_ports({doctor, "ports"}, status);
    check_netns({doctor, "netns"}, status);
    check_pools({doctor, "pools"}, status);
    check_stock({doctor, "stock"}, status);
    check_leases({doctor, "leases"}, status, circumstances.now);
    check_kubelet({doctor, "kubelet"}, status, circumstances.in_cluster);
    check_memlock({doctor, "memlock"}, status.memlock_bytes(),
                  circumstances.in_cluster || status.plugin_connected());
    return doctor;
}

}  // namespace verbshare::ctl
