#include "ctl/doctor.h"

#include <fmt/core.h>
#include <sys/utsname.h>

#include <algorithm>
#include <sstream>

#include "ctl/report.h"
#include "ctl/terminal.h"
#include "proto/container_path.h"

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
    if (reason == "stock_short" || reason == "too_many_leases" || reason == "no_pds" ||
        reason == "paused")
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
    return is_pooled(device) &&
           (reason.empty() || reason == "port_down" || reason == "stock_short" ||
            reason == "too_many_leases" || reason == "no_pds");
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

// Linux fixed it in 5.13 and 5.12.11. No call shows whether an older kernel has a backport.
void check_kernel(Findings findings, const std::string& release) {
    std::array<int, 3> version{};
    char dot = 0;
    std::istringstream(release) >> version[0] >> dot >> version[1] >> dot >> version[2];
    if (version >= std::array{5, 12, 11}) return;
    findings.warn("Linux " + release +
                      " may give two processes of a container the same doorbell record, and their "
                      "queues then stall",
                  "use Linux 5.13 or later, unless this mlx5_ib has commit a0ffb4c12f7f");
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
        findings.quote("warn", pool.warnings());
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

std::string subject_of(const pb::Notice& notice) {
    const pb::Container& owner = notice.container();
    const std::string name = owner.pod().empty()
                                 ? "(grant " + notice.grant() + ")"
                                 : container_path(owner.namespace_(), owner.pod(), owner.name());
    return name + (notice.reason() == "open_refused" ? ": open refused: " : ": ");
}

void check_leases(Findings findings, const pb::Status& status, int64_t now) {
    for (const pb::Notice& notice : status.notices()) {
        findings.warn(subject_of(notice) + notice.problem().cause(), notice.problem().fix());
    }
    // An agent of 0.1.0 has only the finding.
    const bool over_use_told =
        std::ranges::count(status.notices(), "over_use", &pb::Notice::reason) > 0;
    for (const pb::LeaseStatus& lease : status.leases()) {
        const std::string subject = owner_of(lease_report(lease)) + " on " + lease.device() + ": ";
        for (const std::string& finding : lease.findings()) {
            if (finding == "over-use" && over_use_told) continue;
            findings.warn(subject + finding,
                          finding == "over-use"
                              ? "raise the container's limits or its claim, or end it"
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

bool has_only_dra(const pb::Status& status) {
    return !status.units().empty() && std::ranges::all_of(status.units(), &pb::UnitStatus::dra);
}

// The device plugin's. The DRA driver's are there too, and no kubelet's name has a colon.
size_t count_registered(const pb::Status& status) {
    return std::ranges::count_if(status.registered(), [](const std::string& name) {
        return name.find(':') == std::string::npos;
    });
}

void check_kubelet(Findings findings, const pb::Status& status, bool in_cluster) {
    if (!status.plugin_connected() && has_only_dra(status)) {
        return findings.warn("no plugin is connected, so the node has no metrics",
                             "start verbshare-plugin with the same --state-dir, and see its log");
    }
    if (!status.plugin_connected()) {
        return findings.add(in_cluster ? "fail" : "warn",
                            "no plugin is connected, so pods get no units",
                            "start verbshare-plugin with the same --state-dir, and see its log");
    }
    if (const auto missing = not_offered(status_report(status), false); !missing.empty()) {
        findings.fail("not registered: " + join(missing, ", "),
                      "check that the kubelet runs, and that --device-plugin-dir (the chart's "
                      "paths.devicePlugins) holds its socket");
    }
    if (!has_only_dra(status))
        findings.otherwise(count_of(count_registered(status), "resource") + " registered");
}

// A driver with no pool only ends the last claims, so all that matters then is that it is there.
void check_claims(Findings findings, const pb::Status& status, bool in_cluster) {
    const bool lacks_driver = status.has_driver_problem() && !status.driver_connected();
    if (!lacks_driver && std::ranges::none_of(status.units(), &pb::UnitStatus::dra)) return;
    if (status.has_driver_problem()) {
        findings.quote("fail", std::array{status.driver_problem()});
    } else if (!not_offered(status_report(status), true).empty()) {
        findings.add(in_cluster ? "fail" : "warn", kNoDriver, kNoDriverFix);
    }
    findings.otherwise("the DRA driver offers its pools");
}

// A negative limit is none.
std::string format_limit(int64_t bytes) {
    if (bytes < 0) return "unlimited";
    return bytes >= 1 << 20 ? fmt::format("{} MiB", bytes >> 20)
                            : fmt::format("{} KiB", bytes >> 10);
}

// For a pool that asks for more than containers inherit. `harm` is the result if they get no more.
void check_pool_memlock(Findings& findings, const pb::Status& status, const pb::PoolStatus& pool,
                        const char* harm) {
    const int64_t bytes = pool.memlock_bytes();
    const std::string subject = pool.name() + ": " + format_limit(bytes);
    if (pool.memlock_raised() && bytes >= 0 && bytes < kLeastMemlock) {
        findings.warn(subject + " is too little for most programs", "raise the pool's memlock");
    } else if (pool.memlock_raised()) {
        findings.add("ok", subject + ", which the hook has given to a container", "");
    } else if (status.has_memlock_hook()) {
        findings.add(harm, subject + " is not in effect: " + status.memlock_hook().cause(),
                     status.memlock_hook().fix());
    } else {
        findings.warn(subject + " if the runtime has CDI, which no container has shown yet",
                      "run this again once a new pod of the pool has used its device");
    }
}

// In a cluster, the agent's limit is the one that its runtime gives to every container.
void check_memlock(Findings findings, const pb::Status& status, bool serves_pods) {
    const int64_t inherited = status.memlock_bytes();
    if (inherited < 0) return findings.otherwise("unlimited");
    const std::string message =
        format_limit(inherited) + "; queues and registered memory count against it";
    if (!serves_pods) {
        return findings.warn(
            message,
            "`ulimit -l unlimited` before a program, or LimitMEMLOCK=infinity in its unit");
    }
    const char* harm = inherited < kLeastMemlock ? "fail" : "warn";
    std::vector<std::string> plain_pools;
    bool any_asks = false;
    for (const pb::PoolStatus& pool : status.pools()) {
        if (pool.memlock_bytes() < 0 || pool.memlock_bytes() > inherited) {
            any_asks = true;
            if (pool.devices() > 0) check_pool_memlock(findings, status, pool, harm);
        } else if (pool.devices() > 0) {
            plain_pools.push_back(pool.name());
        }
    }
    if (any_asks && plain_pools.empty()) return;
    findings.add(harm, any_asks ? join(plain_pools, ", ") + ": " + message : message,
                 "`memlock: unlimited` in the pool's config, or LimitMEMLOCK=infinity in "
                 "containerd's unit");
}

// The agent labels its files. The rest is the node's policy, which it does not read.
void check_selinux(Findings findings, const pb::Status& status) {
    if (!status.selinux_enforcing()) return;
    findings.warn("SELinux is enforcing: a pod can use its lease only with container_use_devices",
                  "run `setsebool -P container_use_devices on` on the node");
    findings.warn("a pod can connect to the agent only if that runs as spc_t",
                  "keep the agent's container privileged, with no seLinuxOptions");
    if (count_registered(status) == 0 && !(has_only_dra(status) && status.plugin_connected())) {
        findings.warn("a confined plugin cannot reach the kubelet or the state directory",
                      "set seLinuxOptions: {type: spc_t} in the chart's plugin.securityContext");
    }
    if (!not_offered(status_report(status), true).empty()) {
        findings.warn("a confined DRA driver cannot reach the kubelet or the state directory",
                      "set seLinuxOptions: {type: spc_t} in the chart's kube.securityContext");
    }
}

}  // namespace

std::string running_kernel() {
    utsname names{};
    uname(&names);
    return names.release;
}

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
    check_kernel({doctor, "kernel"}, circumstances.kernel);
    check_open({doctor, "nodes"}, status, "nodes", "the agent has opened");
    check_open({doctor, "devx"}, status, "devx", "works on");
    check_ports({doctor, "ports"}, status);
    check_netns({doctor, "netns"}, status);
    check_pools({doctor, "pools"}, status);
    check_stock({doctor, "stock"}, status);
    check_leases({doctor, "leases"}, status, circumstances.now);
    check_kubelet({doctor, "kubelet"}, status, circumstances.in_cluster);
    check_claims({doctor, "claims"}, status, circumstances.in_cluster);
    check_memlock(
        {doctor, "memlock"}, status,
        circumstances.in_cluster || status.plugin_connected() || status.driver_connected());
    check_selinux({doctor, "selinux"}, status);
    return doctor;
}

}  // namespace verbshare::ctl
