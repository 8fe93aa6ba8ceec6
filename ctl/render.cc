#include "ctl/render.h"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <map>

#include "ctl/report.h"
#include "ctl/terminal.h"
#include "proto/container_path.h"

namespace verbshare::ctl {
namespace {

using google::protobuf::RepeatedPtrField;
using std::to_string;

std::string or_dash(const std::string& text) {
    return text.empty() ? "-" : text;
}

// Such as ", 12m". Empty if the time is not known.
std::string age(const std::string& timestamp, int64_t now) {
    tm since{};
    if (strptime(timestamp.c_str(), "%FT%TZ", &since) == nullptr) return "";
    return ", " + format_age(now - timegm(&since));
}

// "ok", or such as "port down, 12m".
std::string health(const report::Device& device, int64_t now) {
    if (!device.has_fault()) return "ok";
    std::string text = device.fault().reason();
    std::ranges::replace(text, '_', ' ');
    return text + age(device.fault().since(), now);
}

template <typename Sentences>
std::string lines(const Sentences& sentences) {
    std::string text;
    for (const std::string& sentence : sentences) {
        text += printable(sentence) + "\n";
    }
    return text;
}

std::string remarks(const RepeatedPtrField<report::Device>& devices) {
    Remarks faults;
    Remarks notes;
    for (const report::Device& device : devices) {
        if (device.has_fault()) faults.add(device.address(), device.fault().message());
        if (device.pool().empty()) continue;
        for (const std::string& note : device.notes()) {
            notes.add(device.address(), note);
        }
    }
    return lines(faults.lines()) + lines(notes.lines());
}

std::string lease_table(const RepeatedPtrField<report::Lease>& leases, int64_t now) {
    if (leases.empty()) return "";
    Table table({"CONTAINER", "DEVICE", "STATE", ">HOLDERS", ">PAGES", ">VARS", ">QPS", ">CQS",
                 ">MRS", ">PDS", "NOTE"});
    for (const report::Lease& lease : leases) {
        const bool is_over = lease.state() == "draining" || lease.state() == "reset";
        const std::string lasted = is_over ? age(lease.since(), now) : "";
        auto notes = lease.findings();
        if (lease.non_cached_pages_used() > 0)
            notes.Add(fmt::format("{} non-cached", lease.non_cached_pages_used()));
        if (lease.devx_objects() > 0) notes.Add(fmt::format("{} DEVX", lease.devx_objects()));
        table.add({owner_of(lease), lease.device(), lease.state() + lasted,
                   to_string(lease.holders()),
                   fmt::format("{}/{}", lease.pages_used(), lease.page_quota()),
                   fmt::format("{}/{}", lease.vars_used(), lease.var_quota()),
                   to_string(lease.qps()), to_string(lease.cqs()), to_string(lease.mrs()),
                   to_string(lease.pds()), join(notes, ", ")});
    }
    return table.text();
}

std::string notice_lines(const RepeatedPtrField<report::Notice>& notices) {
    std::string text;
    for (const report::Notice& notice : notices) {
        const std::string owner =
            notice.pod().empty()
                ? "a container with no name"
                : container_path(notice.namespace_(), notice.pod(), notice.container());
        const std::string refused = notice.reason() == "open_refused"
                                        ? fmt::format("open refused ({}x): ", notice.count())
                                        : "";
        text += printable(fmt::format("{}: {}{}", owner, refused, notice.message())) + "\n";
    }
    return text;
}

// Without a plugin there is no kubelet to expect.
std::string unregistered(const report::Status& status) {
    const auto names = not_offered(status, false);
    if (names.empty() || !status.plugin_connected()) return "";
    return printable(join(names, ", ")) +
           ": not registered with the kubelet, so no pod gets it; see the plugin's log\n";
}

std::string unclaimable(const report::Status& status) {
    const auto names = not_offered(status, true);
    std::string why = status.driver_problem();
    // Claims that outlast their pool still need a driver to end them.
    if (names.empty()) return why.empty() || status.driver_connected() ? "" : printable(why) + "\n";
    if (why.empty()) why = fmt::format("{}; {}", kNoDriver, kNoDriverFix);
    return printable(join(names, ", ") + ": not offered to claims: " + why) + "\n";
}

std::string resource_table(const report::Status& status, int64_t now) {
    if (status.resources().empty()) return "No resource is offered.\n";
    std::map<std::string, report::Device> devices;
    for (const report::Device& device : status.devices()) {
        devices[device.address()] = device;
    }
    Table table({"RESOURCE", "DEVICE", "NAME", ">UNITS", ">GRANTED", ">FREE", "HEALTH"});
    for (const report::Resource& resource : status.resources()) {
        const report::Device& device = devices[resource.device()];
        // Bundles are on no one device. The remarks below the table give each device's fault.
        const bool some_unhealthy = device.address().empty() && resource.unhealthy() > 0;
        table.add({resource.resource(), resource.device(), or_dash(device.name()),
                   to_string(resource.units()), to_string(resource.granted()),
                   to_string(resource.free()),
                   some_unhealthy ? fmt::format("{} unhealthy", resource.unhealthy())
                                  : health(device, now)});
    }
    return table.text();
}

// With a blank line between those that are not empty.
std::string paragraphs(std::vector<std::string> parts) {
    std::erase(parts, "");
    return join(parts, "\n");
}

}  // namespace

std::string render(const report::Status& status, int64_t now) {
    std::string said = status.ready() ? "" : "the agent is still trying its devices\n";
    said += lines(status.problems()) + unregistered(status) + unclaimable(status);
    for (const report::Pool& pool : status.pools()) {
        said += lines(pool.warnings());
        if (pool.devices() > 0) continue;
        said += fmt::format("pool {} has no device; `verbsharectl devices` says why\n",
                            printable(pool.name()));
    }
    return paragraphs({resource_table(status, now), lease_table(status.leases(), now),
                       said + remarks(status.devices()) + notice_lines(status.notices())});
}

std::string render(const report::Devices& devices, int64_t now) {
    Table table({"DEVICE", "NAME", "TYPE", "LINK", "INTERFACES", ">NUMA", "PORT", ">PAGES", ">VARS",
                 "POOL", "STATE"});
    for (const report::Device& device : devices.devices()) {
        const bool pooled = !device.pool().empty();
        table.add({device.address(), or_dash(device.name()), or_dash(device.function()),
                   or_dash(device.link_type()), or_dash(join(device.interfaces(), ",")),
                   device.numa_node() < 0 ? "-" : to_string(device.numa_node()),
                   device.port_active() ? "up" : "down", pooled ? to_string(device.pages()) : "-",
                   pooled ? to_string(device.vars()) : "-", or_dash(device.pool()),
                   pooled ? health(device, now) : join(device.notes(), "; ")});
    }
    return paragraphs({devices.devices().empty() ? "There is no RDMA device.\n" : table.text(),
                       lines(devices.problems()) + remarks(devices.devices())});
}

std::string render(const report::Pause& pause, int64_t now) {
    Table table({"DEVICE", "NAME", ">STOCK", "HEALTH"});
    bool paused = false;
    for (const report::Device& device : pause.devices()) {
        paused = paused || device.fault().reason() == "paused";
        table.add({device.address(), or_dash(device.name()), to_string(device.stock().pages()),
                   health(device, now)});
    }
    const bool pinned = paused && !pause.leases().empty();
    return paragraphs(
        {pause.devices().empty() ? "No device is in a pool.\n" : table.text(),
         pinned ? lease_table(pause.leases(), now) : "",
         pinned ? "These leases keep the driver in use; end their containers first.\n" : ""});
}

std::string render(const report::Doctor& doctor, int64_t /*now*/) {
    std::string text;
    for (const report::Check& check : doctor.checks()) {
        text += fmt::format("{:<6}{:<10}{}\n", check.result() == "fail" ? "FAIL" : check.result(),
                            check.name(), printable(check.message()));
        if (!check.fix().empty()) text += fmt::format("{:16}fix: {}\n", "", printable(check.fix()));
    }
    return text;
}

}  // namespace verbshare::ctl
