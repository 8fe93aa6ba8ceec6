#include "native/launcher/report.h"

#include "native/launcher/json.h"
#include "native/preload/complain.h"

namespace verbshare::launcher {
namespace {

using lease::DevicePeaks;
using lease::PeakUsage;

struct Need {
    uint32_t td_units;
    uint32_t var_units;
    bool refused;  // the command wanted at least this much, and perhaps more
};

// A VAR unit brings a page with it, and a container with no unit at all has no lease.
Need need_of(const DevicePeaks& usage) {
    const uint32_t pages = usage.pages.used + (usage.pages.refused ? 1 : 0);
    const uint32_t vars = usage.vars.used + (usage.vars.refused ? 1 : 0);
    return {std::max({pages, vars, 1U}) - vars, vars, usage.pages.refused || usage.vars.refused};
}

void print_line(const DevicePeaks& usage, const lease::HeldDevice& device) {
    const Need need = need_of(usage);
    complain(Text<511>(device.label(), " peaked at ", usage.pages.used.load(), '/',
                       device.header().page_count, " pages and ", usage.vars.used.load(), '/',
                       device.header().var_count, " VARs",
                       need.refused ? ", and was refused more; request at least " : "; request ",
                       "rdma/mlx5-td: ", need.td_units, ", rdma/mlx5-var: ", need.var_units,
                       " (the pool's -td and -var resources), or a bundle that large")
                 .view());
}

void add_device(Json& json, const DevicePeaks& usage, const wire::TableHeader& device) {
    const Need need = need_of(usage);
    json.object().text("name", device.name.data()).text("address", device.address.data());
    json.object("pages").number("quota", device.page_count).number("peak", usage.pages.used);
    json.flag("refused", usage.pages.refused).end_object();
    json.object("vars").number("quota", device.var_count).number("peak", usage.vars.used);
    json.flag("refused", usage.vars.refused).end_object();
    json.object("request").number("td", need.td_units).number("var", need.var_units).end_object();
    json.end_object();
}

}  // namespace

void begin_report(PeakUsage& usage, const lease::HeldDevices& devices) {
    for (uint32_t index = 0; index < devices.size(); ++index) {
        usage.devices[index].address = devices[index].header().address;
    }
}

void print_report(const PeakUsage& usage, const lease::HeldDevices& devices, bool json) {
    if (!json) {
        for (uint32_t index = 0; index < devices.size(); ++index) {
            print_line(usage.devices[index], devices[index]);
        }
        if (const auto whole = devices.check_not_split(); !whole) {
            complain(whole.error().message.view());
        }
        return;
    }
    // In one write, since ranks that share a stderr end together.
    setlinebuf(stderr);
    Json report(stderr);
    report.list("devices");
    for (uint32_t index = 0; index < devices.size(); ++index) {
        add_device(report, usage.devices[index], devices[index].header());
    }
    report.end_list();
}

}  // namespace verbshare::launcher
