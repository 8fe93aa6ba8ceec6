#include "agent/reports/events.h"

#include <algorithm>

#include "agent/reports/status.h"
#include "base/host/log.h"

namespace verbshare {
namespace {

std::string pod_of(const std::vector<GrantPtr>& grants, const GrantBook& book) {
    const pb::Container* owner = book.owner(grants);
    return owner != nullptr ? owner->namespace_() + "/" + owner->pod() + "/" + owner->name() : "";
}

const Lease* find(const LeaseReport& report, uint64_t id) {
    const auto found = std::ranges::find(report.leases, id, &Lease::id);
    return found != report.leases.end() ? &*found : nullptr;
}

bool has_finding(const Lease* lease, std::string_view finding) {
    return lease != nullptr && std::ranges::count(lease->audit.findings, finding) > 0;
}

}  // namespace

void log_lease_changes(const Device& device, const LeaseReport& before, const GrantBook& grants) {
    const auto say = [&](auto level, const std::string& event, const Lease& lease,
                         std::string_view finding = {}) {
        level(event, {{"device", device.address()},
                      {"pod", pod_of(lease.claim.grants, grants)},
                      {"grant", short_name(*lease.claim.grants.front())},
                      {"lease", Text<31>(Hex{lease.id}).view()},
                      {"pages", Text<31>(lease.audit.used.pages, "/", lease.quota.pages).view()},
                      {"vars", Text<31>(lease.audit.used.vars, "/", lease.quota.vars).view()},
                      {"finding", finding}});
    };
    for (const Lease& lease : device.report().leases) {
        const Lease* was = find(before, lease.id);
        if (was == nullptr || was->state != lease.state) {
            say(log::info, "lease " + std::string(name_of(lease.state)), lease);
        } else if (has_finding(was, kAwaitingHandBack) && !has_finding(&lease, kAwaitingHandBack)) {
            say(log::info, "lease handed back", lease);
        }
        for (const std::string_view finding : lease.audit.findings) {
            if (finding != kAwaitingHandBack && !has_finding(was, finding)) {
                say(log::warn, "lease audit", lease, finding);
            }
        }
    }
    for (const Lease& lease : before.leases) {
        if (find(device.report(), lease.id) == nullptr) say(log::info, "lease ended", lease);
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
    std::map<std::string_view, std::array<uint32_t, 2>> offered;
    for (const pb::Resource& resource : before.resources()) {
        for (const pb::Offer& offer : resource.offers()) {
            offered[offer.address()][resource.kind()] = offer.units();
        }
    }
    for (const Account& account : accounts) {
        const Device& device = *account.device;
        const Capacity& capacity = device.capacity();
        if (offered[device.address()] == std::array{capacity.td_units, capacity.var_units})
            continue;
        log::info("device advertised", {{"device", device.address()},
                                        {"name", device.assignment().info.name},
                                        {"td_units", std::to_string(capacity.td_units)},
                                        {"var_units", std::to_string(capacity.var_units)}});
        for (const std::string& note : capacity.notes) {
            log::warn("device offers less", {{"device", device.address()}, {"detail", note}});
        }
    }
}

void log_refusal(const GrantPtr& grant, const Error& error, const GrantBook& grants) {
    log::warn("request refused", {{"device", grant->shares.front().address},
                                  {"pod", pod_of({grant}, grants)},
                                  {"grant", short_name(*grant)},
                                  {"error", error.message.view()}});
}

}  // namespace verbshare
