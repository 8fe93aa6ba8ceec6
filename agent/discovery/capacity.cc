#include "agent/discovery/capacity.h"

#include <fmt/core.h>

#include <algorithm>

#include "proto/unit.h"

namespace verbshare {
namespace {

// The kubelet drops a ListAndWatch stream whose message is larger, and does not come back.
constexpr size_t kMaxListBytes = (4 << 20) - 1;
// A Device message with the longest ID (an SF's, 39 bytes), "Unhealthy" and a NUMA node.
constexpr size_t kMaxListEntryBytes = 64;

// A card seems to keep up to 128 pages of 4 KiB, and the kernel takes a few of its own size. A
// first page beyond those says only that a program holds the lower ones.
uint32_t believable_first_page(const DeviceLimits& limits) {
    const uint32_t highest = (128 << 12) / limits.page_bytes + 32;
    return limits.first_page <= highest ? limits.first_page : 0;
}

// The greatest n up to `most` for which `fits(n)` holds, or 0.
template <typename Fits>
uint32_t most_that_fit(uint32_t most, Fits fits) {
    uint32_t least = 0;
    while (least < most) {
        const uint32_t middle = most - (most - least) / 2;
        if (fits(middle)) {
            least = middle;
        } else {
            most = middle - 1;
        }
    }
    return least;
}

// What units cost in pages, and how many of one kind fit a budget beside those of the other.
struct Prices {
    bool blueflame;

    uint64_t pages(uint64_t td, uint64_t var) const {
        return td + (blueflame ? var : 0) + std::min<uint64_t>(td + var, kMaxSharedPages);
    }
    uint32_t td_within(uint32_t budget, uint32_t most, uint32_t var) const {
        return most_that_fit(most, [&](uint32_t td) { return pages(td, var) <= budget; });
    }
    uint32_t var_within(uint32_t budget, uint32_t most, uint32_t td) const {
        return most_that_fit(most, [&](uint32_t var) { return pages(td, var) <= budget; });
    }
};

std::string how_to_get_pages(const PoolConfig& pool) {
    std::string settings;
    for (const auto& [function, setting] : {std::pair{"pf", "PF_LOG_BAR_SIZE"},
                                            {"vf", "VF_LOG_BAR_SIZE"},
                                            {"sf", "PF_SF_BAR_SIZE"}}) {
        const auto& types = pool.selectors.function_types;
        if (types.empty() || std::ranges::count(types, function) > 0) {
            settings.append(settings.empty() ? "" : " or ").append(setting);
        }
    }
    return fmt::format("raise {} with mlxconfig", settings);
}

// One kind of unit: what was asked, what the hardware has of it, and what is offered.
struct Outcome {
    std::string_view kind;
    std::string_view key;
    std::optional<uint32_t> asked;
    uint32_t in_hardware;
    std::string hardware_limit;
    uint32_t offered;
};

std::optional<Error> explain(const Outcome& outcome, const PoolConfig& pool, uint32_t pages,
                             uint32_t max_units) {
    if (outcome.offered >= outcome.asked.value_or(1)) return std::nullopt;
    const std::string offer = outcome.asked
                                  ? fmt::format("offers {} of the {} {} units asked for",
                                                outcome.offered, *outcome.asked, outcome.kind)
                                  : fmt::format("offers no {} units", outcome.kind);
    if (outcome.offered == outcome.in_hardware) {
        return fail(ENOSPC, offer, ": ", outcome.hardware_limit);
    }
    if (outcome.offered == max_units) {
        return fail(E2BIG, offer, ": a longer list of units would be too large for the kubelet")
            .with_fix("lower ", outcome.key, ", or split the pool");
    }
    return fail(ENOSPC, offer, ": the device has only ", pages, " usable pages")
        .with_fix(how_to_get_pages(pool), ", or set threadDomains and vars to numbers that fit");
}

std::string describe_vars(const DeviceLimits& limits) {
    if (limits.vars_refused) return "the firmware refused the query for the device's VARs";
    if (limits.var_count == 0) return "the device has no VARs";
    if (var_pages(limits) == limits.var_count) {
        return fmt::format("the device has only {}", limits.var_count);
    }
    return fmt::format(
        "the device's {} VARs lie in {} of the system's {} KiB pages, and tenants "
        "cannot share a page",
        limits.var_count, var_pages(limits), limits.page_bytes >> 10);
}

// The part of a device that is left for some kinds of unit.
struct Room {
    uint32_t pages;
    uint32_t vars;
    uint32_t for_auto;  // of those pages
};

uint32_t less(uint32_t from, uint32_t taken) {
    return from - std::min(from, taken);
}

Capacity plan_units(const DeviceLimits& limits, const PoolConfig& pool, Room room,
                    uint32_t max_units) {
    const Prices prices{limits.blueflame};
    const uint32_t td_in_hardware = limits.blueflame ? UINT32_MAX : 0;
    const uint32_t most_td = std::min(td_in_hardware, max_units);
    const uint32_t most_var = std::min(room.vars, max_units);

    // A large number for the other kind does not shrink auto's share.
    const uint32_t auto_var = prices.var_within(room.for_auto / 2, most_var, 0);
    uint32_t var = std::min(pool.vars.value_or(auto_var), most_var);
    const uint32_t auto_td = prices.td_within(room.for_auto, std::min(most_td, kMaxAutoTdUnits),
                                              std::min(var, auto_var));
    uint32_t td = std::min(pool.thread_domains.value_or(auto_td), most_td);

    // If the device cannot hold both, a number goes before auto, and two numbers get half each.
    const uint32_t td_first = !pool.thread_domains ? 0 : room.pages / (pool.vars ? 2 : 1);
    var = prices.var_within(room.pages, var, prices.td_within(td_first, td, 0));
    td = prices.td_within(room.pages, td, var);

    Capacity capacity{td, var, std::min(td + var, kMaxSharedPages)};
    const std::string var_limit =
        room.vars == var_pages(limits) ? describe_vars(limits) : "bundles have the device's VARs";
    for (const Outcome& outcome :
         {Outcome{"TD", "threadDomains", pool.thread_domains, td_in_hardware,
                  "the device has no BlueFlame, or the CPU or hypervisor no write combining", td},
          Outcome{"VAR", "vars", pool.vars, room.vars, var_limit, var}}) {
        if (auto note = explain(outcome, pool, usable_pages(limits), max_units))
            capacity.notes.push_back(*note);
    }
    return capacity;
}

// The count falls until they fit, and never the size.
Bundles plan_bundles(const DeviceLimits& limits, const PoolConfig& pool, Room room,
                     std::vector<Error>& notes) {
    const BundleConfig& asked = *pool.bundle;
    Bundles bundles{.td_units = asked.thread_domains, .var_units = asked.vars};
    const uint32_t price = bundles.pages_of_one(limits.blueflame);
    const uint32_t by_pages = room.pages / price;
    const uint32_t by_vars = asked.vars > 0 ? room.vars / asked.vars : UINT32_MAX;
    // One container may have them all, and its lease's table must list their pages.
    const uint32_t by_table =
        2 * kMaxUnitsPerDevice / std::max(asked.thread_domains + asked.vars, 2U);
    const uint32_t wanted = asked.count.value_or(std::max(room.for_auto / price, 1U));
    bundles.count = std::min({wanted, by_pages, by_vars, by_table});
    if (bundles.count >= asked.count.value_or(1)) return bundles;

    const std::string offer =
        asked.count ? fmt::format("offers {} of the {} bundles asked for", bundles.count, wanted)
                    : "offers no bundles";
    if (bundles.count == by_vars) {
        notes.push_back(fail(ENOSPC, offer, ": each takes ", asked.vars, " of the ", room.vars,
                             " VARs that are left for them")
                            .with_fix("lower the bundle's vars or count"));
    } else if (bundles.count == by_pages) {
        notes.push_back(fail(ENOSPC, offer, ": each takes ", price, " of the ", room.pages,
                             " pages that are left for them")
                            .with_fix(how_to_get_pages(pool),
                                      ", lower the bundle's threadDomains or count, or leave this "
                                      "device out with the pool's selectors"));
    } else {
        notes.push_back(fail(E2BIG, offer, ": a device's bundles may have ", 2 * kMaxUnitsPerDevice,
                             " units in all")
                            .with_fix("lower the bundle's size or count"));
    }
    return bundles;
}

}  // namespace

uint32_t usable_pages(const DeviceLimits& limits) {
    if (limits.page_bytes == 0) return 0;
    const uint64_t pages = std::min<uint64_t>(limits.bar_bytes / limits.page_bytes, UINT32_MAX);
    uint64_t taken = std::clamp<uint64_t>(pages / 8, 4, 24);
    if (limits.var_count > 0) {
        const uint64_t var_bytes = uint64_t{limits.var_count} * limits.var_stride;
        if (limits.var_offset > limits.bar_bytes ||
            var_bytes > limits.bar_bytes - limits.var_offset) {
            return 0;
        }
        const uint64_t end = limits.var_offset + var_bytes;
        taken += end / limits.page_bytes + (end % limits.page_bytes == 0 ? 0 : 1);
    }
    taken = std::max<uint64_t>(taken, believable_first_page(limits));
    return pages > taken ? pages - taken : 0;
}

uint32_t var_pages(const DeviceLimits& limits) {
    if (limits.var_count == 0 || limits.page_bytes == 0) return 0;
    if (limits.var_stride >= limits.page_bytes) return limits.var_count;
    const uint64_t last =
        limits.var_offset % limits.page_bytes + uint64_t{limits.var_count - 1} * limits.var_stride;
    return last / limits.page_bytes + 1;
}

Capacity plan_capacity(const DeviceLimits& limits, const PoolConfig& pool, uint32_t max_units,
                       uint32_t max_bundles) {
    const uint32_t pages = usable_pages(limits);
    Room room{.pages = pages, .vars = var_pages(limits), .for_auto = pages / 2};
    if (!pool.bundle) return plan_units(limits, pool, room, max_units);

    // Numbers of TD and VAR units go first, then bundles, then auto. Bundles leave an eighth of the
    // pages free, since the pods of the plugin that they replace must still be able to restart.
    const Capacity fixed = plan_units(limits, pool, {room.pages, room.vars, 0}, max_units);
    const uint32_t most = pages - pages / 8;
    const uint32_t fixed_pages = Prices{limits.blueflame}.pages(fixed.td_units, fixed.var_units);
    const bool shares = (!pool.thread_domains && limits.blueflame) || (!pool.vars && room.vars > 0);
    std::vector<Error> notes;
    Bundles bundles = plan_bundles(limits, pool,
                                   {.pages = less(most, fixed_pages),
                                    .vars = room.vars - fixed.var_units,
                                    .for_auto = room.for_auto / (shares ? 2 : 1)},
                                   notes);
    if (bundles.count > max_bundles) {
        bundles.count = max_bundles;
        notes.clear();  // the smallest device says why
    }

    const uint32_t taken = bundles.count * bundles.pages_of_one(limits.blueflame);
    room = {.pages = pages - taken,
            .vars = room.vars - bundles.count * bundles.var_units,
            .for_auto = std::min(room.for_auto - std::min(taken, room.for_auto / 2), most - taken)};
    Capacity capacity = plan_units(limits, pool, room, max_units);
    capacity.bundles = bundles;
    capacity.notes.insert(capacity.notes.begin(), notes.begin(), notes.end());
    return capacity;
}

uint32_t first_page_that_keeps(const Capacity& backed, DeviceLimits limits,
                               const PoolConfig& pool) {
    // A config that has changed may lose some wherever the first page is.
    const auto units_lost = [&](uint32_t first_page) {
        limits.first_page = first_page;
        const Capacity now = plan_capacity(limits, pool, kMaxUnitsPerDevice);
        return less(backed.td_units, now.td_units) + less(backed.var_units, now.var_units) +
               less(backed.bundles.count, now.bundles.count);
    };
    uint32_t best = believable_first_page(limits);
    for (uint32_t lower = best; lower-- > 0 && units_lost(best) > 0;) {
        if (units_lost(lower) < units_lost(best)) best = lower;
    }
    return best;
}

uint32_t max_units_per_device(size_t devices_in_pool) {
    const size_t share = kMaxListBytes / kMaxListEntryBytes / std::max<size_t>(devices_in_pool, 1);
    return std::min<size_t>(share, kMaxUnitsPerDevice);
}

}  // namespace verbshare
