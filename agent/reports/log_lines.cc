#include "agent/reports/log_lines.h"

#include "agent/discovery/selection.h"
#include "base/host/log.h"
#include "proto/placement.h"

namespace verbshare {

void log_lease_changes(const std::string& address, const LeaseReport& before,
                       const LeaseReport& now) {
    const auto say = [&](auto level, const std::string& event, const Lease& lease,
                         std::string_view finding = {}) {
        level(event, {{"device", address},
                      {"pod", owner_name(lease.request.grants)},
                      {"grant", short_name(*lease.request.grants.front())},
                      {"lease", Text<31>(Hex{lease.id}).view()},
                      {"pages", Text<31>(lease.audit.used.pages, "/", lease.quota.pages).view()},
                      {"vars", Text<31>(lease.audit.used.vars, "/", lease.quota.vars).view()},
                      {"finding", finding}});
    };
    // Leases keep their order, and new ones come last.
    auto is = now.leases.begin();
    const auto say_what_is_new = [&](const Lease* was) {
        if (was == nullptr || name_of(was->state) != name_of(is->state)) {
            say(log::info, "lease " + std::string(name_of(is->state)), *is);
        } else if (was->has_finding(kAwaitingHandBack) && !is->has_finding(kAwaitingHandBack)) {
            say(log::info, "lease handed back", *is);
        }
        for (const std::string_view finding : is->audit.findings) {
            if (finding != kAwaitingHandBack && (was == nullptr || !was->has_finding(finding)))
                say(log::warn, "lease audit", *is, finding);
        }
        ++is;
    };
    for (const Lease& was : before.leases) {
        const bool goes_on = is != now.leases.end() && is->id == was.id;
        const bool was_reset = std::ranges::count(now.reset_leases, was.id, &Lease::id) > 0;
        if (goes_on) {
            say_what_is_new(&was);
        } else {
            was_reset ? say(log::warn, "lease reset", was) : say(log::info, "lease ended", was);
        }
    }
    while (is != now.leases.end()) {
        say_what_is_new(nullptr);
    }
}

void log_fault_change(const Device& device, const pb::Fault& now) {
    if (now.reason() == device.fault().reason()) return;
    if (now.reason().empty()) return log::info("device healthy", {{"device", device.address()}});
    if (device.starting() && device.resets() == 0 && now.reason() == "absent") return;
    log::warn("device unhealthy",
              {{"device", device.address()}, {"reason", now.reason()}, {"detail", now.message()}});
}

void log_offer_changes(const pb::Inventory& before, const std::vector<Account>& accounts) {
    std::map<std::string_view, std::array<uint32_t, kUnitKinds.size()>> offered;
    for (const pb::Resource* resource : all_resources(before)) {
        for (const pb::Offer& offer : resource->offers()) {
            offered[offer.address()][resource->kind()] = offer.units();
        }
        for (const pb::Offer& offer : resource->bundle_devices()) {
            offered[offer.address()][resource->kind()] = offer.units();
        }
    }
    std::set<const PoolConfig*> changed_pools;
    for (const Account& account : accounts) {
        const Device& device = *account.device;
        const Capacity& capacity = device.capacity();
        if (offered[device.address()] ==
            std::array{capacity.td_units, capacity.var_units, capacity.bundles.count})
            continue;
        log::info("device advertised", {{"device", device.address()},
                                        {"name", device.assignment().info.name},
                                        {"td_units", std::to_string(capacity.td_units)},
                                        {"var_units", std::to_string(capacity.var_units)},
                                        {"bundles", std::to_string(capacity.bundles.count)}});
        for (const Error& note : capacity.notes) {
            log::warn("device offers less",
                      {{"device", device.address()}, {"detail", note.message.view()}});
        }
        if (const PoolConfig* pool = device.assignment().pool) changed_pools.insert(pool);
    }
    for (const PoolConfig* pool : changed_pools) {
        for (const Error& warning : pool_warnings(*pool, offered_devices(pool, accounts))) {
            log::warn("pool warning", {{"pool", pool->name}, {"detail", warning.message.view()}});
        }
    }
}

void log_refusal(const GrantPtr& grant, const Error& error) {
    log::warn("request refused", {{"device", grant->shares.front().address},
                                  {"pod", owner_name({grant})},
                                  {"grant", short_name(*grant)},
                                  {"error", error.message.view()}});
}

}  // namespace verbshare
