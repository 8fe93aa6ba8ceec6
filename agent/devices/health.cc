#include "agent/devices/health.h"

#include <algorithm>

#include "agent/devices/culprits.h"
#include "proto/problem.h"

namespace verbshare {
namespace {

struct Trouble {
    const char* reason;
    Error error;
};

// What stops the device from making any lease.
std::optional<Trouble> outage_of(const Device& device) {
    const Assignment& given = device.assignment();
    if (given.paused)
        return Trouble{"paused", fail(EBUSY, "paused").with_fix("run verbsharectl resume")};
    if (!given.present) {
        return Trouble{"absent", fail(EIO, "the device was reset or removed, and is not back")
                                     .with_fix("see the kernel's log, and bind it to mlx5_core")};
    }
    if (given.exclusive_netns) {
        return Trouble{
            "exclusive_netns",
            fail(ENODEV, "RDMA is in exclusive netns mode, where pods cannot see the device")
                .with_fix("run `rdma system set netns shared`, or load ib_core with netns_mode=1")};
    }
    if (device.worker().hung() && device.worker().lacks_thread()) {
        return Trouble{
            "unusable",
            fail(EIO, "the agent cannot start a thread").with_fix("raise its limit of pids")};
    }
    if (device.worker().hung()) {
        return Trouble{
            "firmware_hung",
            fail(EIO, "the firmware does not answer")
                .with_fix("see the kernel's log, and reset the device if it does not recover")};
    }
    if (device.report().holds_unreadable) {
        return Trouble{"unusable", fail(EIO, "the agent cannot read the locks of the grants")
                                       .with_fix("check the node's security policy")};
    }
    if (device.open_error()) return Trouble{"unusable", *device.open_error()};
    return std::nullopt;
}

UnitSet all_units(const Capacity& capacity) {
    UnitSet units;
    for (const pb::UnitKind kind : kUnitKinds) {
        for (uint32_t index = 0; index < capacity.units_of(kind); ++index) {
            units.push_back(unit_key(kind, index));
        }
    }
    return units;
}

Health unhealthy(const char* reason, const Error& error, UnitSet units) {
    Health health{.unhealthy = std::move(units)};
    health.fault.set_reason(reason);
    *health.fault.mutable_problem() = problem_of(error);
    health.fault.set_message(sentence_of(health.fault.problem()));
    return health;
}

Health assess_stock(const Device& device, const UnitSet& granted) {
    const Capacity& capacity = device.capacity();
    const LeaseReport& report = device.report();
    // As it will be once the leases that have just ended have given back their pages.
    const LeaseReport expected{.held = report.held.plus(report.owed),
                               .wanted = report.wanted,
                               .wanted_shared_pages = report.wanted_shared_pages};
    const Amount missing = expected.wanted.beyond(expected.held);
    if (missing == Amount{}) return {};
    const bool blueflame = device.limits() && device.limits()->blueflame;
    UnitSet unbacked = unbacked_units(capacity, blueflame, expected, granted);
    const bool over_used = std::ranges::any_of(
        report.leases, [](const Lease& lease) { return lease.has_finding(kOverUse); });
    if (missing.vars == 0 && missing.pages <= device.extra_shared_pages() && !over_used) {
        return unhealthy("too_many_leases",
                         fail(ENOSPC,
                              "each container needs a shared page beside its units, and the device "
                              "has too few left")
                             .with_fix("give containers more units each, or shrink the pool"),
                         std::move(unbacked));
    }
    const Error shortage =
        fail(ENOSPC, "the stock has ", report.held.pages, " of ", report.wanted.pages,
             " pages and ", report.held.vars, " of ", report.wanted.vars, " VARs");
    return unhealthy("stock_short", with_culprits(shortage, report), std::move(unbacked));
}

}  // namespace

UnitSet unbacked_units(const Capacity& capacity, bool blueflame, const LeaseReport& report,
                       const UnitSet& granted) {
    std::array<UnitSet, kUnitKinds.size()> free;
    for (const UnitKey unit : all_units(capacity)) {
        if (!std::ranges::binary_search(granted, unit)) free[kind_of(unit)].push_back(unit);
    }
    auto& [free_tds, free_vars, free_bundles] = free;
    UnitSet unbacked;
    const auto give_up = [&unbacked](UnitSet& from) {
        unbacked.push_back(from.back());
        from.pop_back();
    };

    // A bundle goes only where the single units could not make up what is missing. The others are
    // then taken out of the sums.
    const Amount bundle{capacity.bundles.pages_of_one(blueflame), capacity.bundles.var_units};
    const auto vars = static_cast<uint32_t>(free_vars.size());
    const Amount singles{static_cast<uint32_t>(free_tds.size()) + (blueflame ? vars : 0), vars};
    Amount held = report.held;
    Amount wanted = report.wanted;
    uint32_t shared = report.wanted_shared_pages;
    shared -= std::min<uint32_t>(shared, free_bundles.size());
    for (size_t left = free_bundles.size(); left > 0; --left) {
        const Amount missing = wanted.beyond(held).beyond(singles);
        if (missing.pages > 0 || (missing.vars > 0 && bundle.vars > 0)) {
            give_up(free_bundles);
        } else {
            held = held.beyond(bundle);
        }
        wanted = wanted.beyond(bundle);
    }

    const size_t bundles = unbacked.size();
    const auto given_up = [&] { return unbacked.size() - bundles; };
    while (held.vars + given_up() < wanted.vars && !free_vars.empty()) {
        give_up(free_vars);
    }
    // Each unit that is left could be a lease of its own, with a shared page.
    const size_t pages = wanted.pages - std::min(wanted.pages, shared);
    const size_t unleased = blueflame ? pages : pages + wanted.vars;
    const auto pages_needed = [&] {
        const size_t units = unleased - std::min(unleased, given_up());
        return (blueflame ? units : pages) + std::min<size_t>(units, shared);
    };
    while (pages_needed() > held.pages && !(free_tds.empty() && free_vars.empty())) {
        give_up(free_tds.empty() ? free_vars : free_tds);
    }
    return as_set(std::move(unbacked));
}

Health assess(const Device& device, const UnitSet& granted) {
    const Capacity& capacity = device.capacity();
    const PoolConfig* pool = device.assignment().pool;
    if (pool == nullptr) return {};
    if (const auto outage = outage_of(device)) {
        return unhealthy(outage->reason, outage->error, all_units(capacity));
    }
    if (!device.serving()) {
        return unhealthy("absent", fail(EAGAIN, "the agent is opening the device"),
                         all_units(capacity));
    }
    // The runtime refuses to create a container with a device that the node lacks.
    if (pool->rdma_cm && !device.assignment().has_rdma_cm) {
        return unhealthy(
            "no_rdma_cm",
            fail(ENOENT, "the pool has rdmaCM: true, and the node has no /dev/infiniband/rdma_cm")
                .with_fix("run modprobe rdma_ucm"),
            all_units(capacity));
    }
    if (const auto shortage = device.report().shortage) {
        return unhealthy(shortage == Shortage::kPds ? "no_pds" : "unusable",
                         with_culprits(error_for(*shortage), device.report()), all_units(capacity));
    }
    Health stock = assess_stock(device, granted);
    if (pool->require_port_active && !device.port_active()) {
        // A bundle is of use while any of its devices has a link.
        UnitSet units = all_units({capacity.td_units, capacity.var_units});
        units.insert(units.end(), stock.unhealthy.begin(), stock.unhealthy.end());
        return unhealthy(
            "port_down",
            fail(ENETDOWN, device.assignment().info.ports > 1 ? "none of its ports is active"
                                                              : "port 1 is not active")
                .with_fix("check the cable, the switch and, on InfiniBand, the subnet manager"),
            as_set(std::move(units)));
    }

    return stock;
}

Result<> check_usable(const Device& device) {
    const auto outage = outage_of(device);
    if (!outage) return {};
    // The errno of the agent's own open would mislead a program in a pod.
    const bool unusable = std::string_view(outage->reason) == "unusable";
    return outage->error.within(device.address()).with_code(unusable ? EIO : outage->error.code);
}

}  // namespace verbshare
