#include <algorithm>
#include <set>

#include "agent/devices/culprits.h"
#include "agent/reports/accounts.h"
#include "proto/problem.h"

namespace verbshare {
namespace {

pb::Notice& add_notice(pb::Status& status, const char* reason, const Grants& grants,
                       const pb::Problem& problem, int64_t since_unix_seconds) {
    const Grant& grant = **std::ranges::min_element(grants, {}, &Grant::name);
    pb::Notice& notice = *status.add_notices();
    notice.set_reason(reason);
    if (const pb::Container* owner = owner_of(grants)) *notice.mutable_container() = *owner;
    notice.set_grant(short_name(grant));
    notice.set_granted_unix_seconds(grant.allocated_unix_seconds);
    notice.set_pool(grant.pool);
    *notice.mutable_problem() = problem;
    notice.set_since_unix_seconds(since_unix_seconds);
    notice.set_count(1);
    return notice;
}

void add_device_notices(pb::Status& status, const Account& account) {
    const Device& device = *account.device;
    const std::string& address = device.address();
    const auto add = [&](const char* reason, const Lease& lease, const Error& error,
                         int64_t since) {
        pb::Notice& notice =
            add_notice(status, reason, lease.request.grants, problem_of(error), since);
        notice.set_device(address);
        return &notice;
    };
    for (const Lease& lease : device.report().leases) {
        if (!lease.has_finding(kOverUse)) continue;
        const Amount used = lease.audit.used;
        const Error error =
            fail(EDQUOT, "the container is over its quota on ", address, ", with ", used.pages,
                 " of ", lease.quota.pages, " pages and ", used.vars, " of ", lease.quota.vars,
                 " VARs")
                .with_fix("ask for more units, and keep to libverbshare or its preload");
        const PoolConfig* pool = device.assignment().pool;
        pb::Notice* notice = add("over_use", lease, error, unix_seconds_of(lease.over_use_since));
        // The pod of an init container is only inferred.
        notice->set_evict(pool != nullptr && pool->evict_over_use &&
                          !notice->container().name().empty());
    }
    if (const Lease* hoarder = pd_hoarder(device.report())) {
        add("pds_exhausted", *hoarder,
            fail(ENOSPC, "the container holds ", describe_count(hoarder->audit.objects.pds),
                 " protection domains (PDs) and ", address, " has none left, so no other can start")
                .with_fix("restart it, and have it free the PDs that it makes"),
            account.fault.since_unix_seconds());
    }
    std::set<GrantPtr> told;
    for (const Lease& lease : device.report().reset_leases) {
        const auto is_new = [&](const GrantPtr& grant) { return told.insert(grant).second; };
        if (std::ranges::count_if(lease.request.grants, is_new) == 0) continue;
        add("device_reset", lease,
            fail(EIO, address,
                 " was reset, and a process of the container still holds a dead context")
                .with_fix("restart the container once the device is back"),
            unix_seconds_of(lease.since));
    }
}

// Bundles, claims and the resources of single devices are on several devices by the user's choice.
void add_split_notices(pb::Status& status, const std::vector<Account>& accounts) {
    std::map<std::pair<std::string, const PoolConfig*>, Grants> by_container;
    for (const Account& account : accounts) {
        const PoolConfig* pool = account.device->assignment().pool;
        if (pool == nullptr || pool->dra || pool->placement == pb::PLACEMENT_PER_DEVICE) continue;
        for (const Lease& lease : account.device->report().leases) {
            // Without its name, one init container cannot be told from another.
            const pb::Container* owner = owner_of(lease.request.grants);
            if (lease.state > LeaseState::kOpen || owner == nullptr || owner->name().empty())
                continue;
            std::ranges::copy_if(
                lease.request.grants,
                std::back_inserter(by_container[{owner_name(lease.request.grants), pool}]),
                [](const GrantPtr& grant) {
                    return !grant->over && !is_of_bundle(grant->shares.front().units.front());
                });
        }
    }
    for (const auto& [container, grants] : by_container) {
        const std::vector<std::string> addresses = addresses_of(grants);
        if (addresses.size() < 2) continue;
        const Error error = fail(EXDEV, "the container's units are split over ", addresses[0],
                                 " and ", addresses.size() == 2 ? addresses[1] : "others",
                                 ", which a program that uses one NIC cannot combine")
                                .with_fix(
                                    "use every device of the lease, or recreate the pod; a pool "
                                    "with placement: perDevice never splits");
        pb::Notice& notice = add_notice(status, "split_lease", grants, problem_of(error), 0);
        notice.set_since_unix_seconds(notice.granted_unix_seconds());
    }
}

}  // namespace

void add_notices(pb::Status& status, const std::vector<Account>& accounts, const Grants& grants) {
    for (const Account& account : accounts) {
        add_device_notices(status, account);
    }
    add_split_notices(status, accounts);
    for (const GrantPtr& grant : grants) {
        const Refusals& refusals = grant->refusals;
        if (!refusals.are_recent() || grant->in_use == false) continue;
        add_notice(status, "open_refused", {grant}, refusals.last,
                   unix_seconds_of(refusals.first_at))
            .set_count(refusals.count);
    }
}

}  // namespace verbshare
