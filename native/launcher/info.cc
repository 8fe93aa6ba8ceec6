#include "native/launcher/info.h"

#include "native/launcher/container.h"
#include "native/launcher/json.h"
#include "native/launcher/open_lease.h"
#include "native/launcher/ports.h"
#include "native/lease/claims.h"
#include "native/lease/holding.h"
#include "native/preload/complain.h"

namespace verbshare::launcher {
namespace {

void print_device(const verbshare_device& device, uint32_t pages, lease::Use use) {
    printf("%s (%s)", printable(device.name).c_str(), device.address);
    if (device.numa_node >= 0) printf(", NUMA node %d", device.numa_node);
    printf("\n  units   %u td, %u var\n", device.td_units, device.var_units);
    printf("  in use  %u/%u pages", use.pages, pages);
    if (use.non_cached_pages != 0) printf(" (%u non-cached)", use.non_cached_pages);
    printf(", %u/%u VARs\n", use.vars, device.var_units);
}

const char* remark_on(const Gid& gid, const Port& port) {
    if (gid.refused) return "  (refused here)";
    return port.roce() && &gid == port.best_gid() ? "  (use this one)" : "";
}

void print_port(const Port& port) {
    printf("  port %u  %s, ", port.number(), port.state());
    port.roce() ? printf("Ethernet\n") : printf("InfiniBand, LID %u\n", port.attributes().lid);
    const Gid* best = port.best_gid();
    for (const Gid& gid : port.gids()) {
        printf("    GID %-3u %-10s  %s%s\n", gid.entry.gid_index, gid.type(), gid.address().c_str(),
               remark_on(gid, port));
    }
    if (port.needs_secondary_network()) {
        printf("    %s; %s\n", kRefusedGids, kRefusedGidsFix);
    } else if (port.roce() && (best == nullptr || !best->routable())) {
        printf("    no %s GID; %s\n", best == nullptr ? "usable" : "routable", kGidFix);
    } else if (port.roce() && !best->own) {
        printf("    GID %u%s; %s\n", best->entry.gid_index, kForeignGid, kForeignGidFix);
    }
}

void begin_device(Json& json, const verbshare_device& device, uint32_t pages, lease::Use use) {
    json.object().text("name", device.name).text("address", device.address);
    json.number("numaNode", device.numa_node);
    json.object("units").number("td", device.td_units).number("var", device.var_units).end_object();
    json.object("pages").number("quota", pages).number("used", use.pages);
    json.number("nonCached", use.non_cached_pages).end_object();
    json.object("vars").number("quota", device.var_units).number("used", use.vars).end_object();
    json.list("ports");
}

void add_port(Json& json, const Port& port) {
    json.object().number("number", port.number()).text("state", port.state());
    json.text("linkLayer", port.roce() ? "ether" : "infiniband");
    if (!port.roce()) json.number("lid", port.attributes().lid);
    if (const Gid* best = port.best_gid()) json.number("gidIndex", best->entry.gid_index);
    json.flag("needsSecondaryNetwork", port.needs_secondary_network()).list("gids");
    for (const Gid& gid : port.gids()) {
        json.object().number("index", gid.entry.gid_index).text("type", gid.type());
        json.text("address", gid.address().view()).flag("refused", gid.refused).end_object();
    }
    json.end_list().end_object();
}

// `json` is null for text.
Result<> describe(const verbshare_device& device, Json* json) {
    // The library has no call for what other processes use, so that is read from the table.
    const lease::Holding::Match held = lease::Holding::find_context(device.context->cmd_fd);
    if (!held.holding) return fail(EIO, device.name, " was reset just now").with_fix("try again");
    const lease::Use use = lease::count_use(*held.device);
    // The library counts only the pages that can back a TD.
    const uint32_t pages = held.device->header().page_count;
    const auto ports = count_ports(device.context);
    if (!ports) return ports.error();

    json != nullptr ? begin_device(*json, device, pages, use) : print_device(device, pages, use);
    Result<> outcome;
    for (unsigned number = 1; number <= *ports && outcome; ++number) {
        if (const auto port = Port::query(device.context, number)) {
            json != nullptr ? add_port(*json, *port) : print_port(*port);
        } else {
            outcome = port.error();
        }
    }
    if (json != nullptr) json->end_list().end_object();
    return outcome;
}

}  // namespace

Result<> print_info(bool as_json) {
    const auto holding = lease::Holding::open();
    if (!holding) return explain_debug_container(holding.error());
    const auto lease = OpenLease::open();
    if (!lease) return lease.error();

    std::optional<Json> json;
    if (as_json) json.emplace(stdout).list("devices");
    Result<> outcome;
    for (uint32_t index = 0; outcome && lease->device(index) != nullptr; ++index) {
        outcome = describe(*lease->device(index), json ? &*json : nullptr);
    }
    if (json) json->end_list();
    if (const auto whole = (*holding)->devices().check_not_split(); !whole && !json) {
        printf("%s\n", printable(whole.error().message.view()).c_str());
    }
    return outcome;
}

}  // namespace verbshare::launcher
