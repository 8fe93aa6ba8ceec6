// The part of LeaseBook that watches open leases: sweeps, audits, and those that a reset has ended.

#include <algorithm>
#include <map>

#include "agent/grants/holds.h"
#include "agent/leases/lease_book.h"

namespace verbshare {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kAuditPeriod = 3s;
// While a lease is younger than that, its program is still taking pages.
constexpr Clock::duration kYoungAuditPeriod = 250ms;

}  // namespace

// At a multiple of the period, so that one job audits all the leases.
void LeaseBook::Entry::schedule_audit() {
    const Clock::time_point now = Clock::now();
    const Clock::duration period = now - since < kAuditPeriod ? kYoungAuditPeriod : kAuditPeriod;
    next_audit = now + period - now.time_since_epoch() % period;
}

// The one that has been due for longest goes first, so that a long sweep starves no other.
void LeaseBook::sweep_leases(const Interrupt& interrupt) {
    const Clock::time_point now = Clock::now();
    std::multimap<Clock::time_point, Entry*> due;
    for (Entry& lease : leases_) {
        if (lease.owners.next_sweep() <= now) due.emplace(lease.owners.next_sweep(), &lease);
    }
    for (const auto& [since, lease] : due) {
        lease->owners.sweep(lease->contents, interrupt);
        if (interrupt()) return;
    }
}

void LeaseBook::audit_leases(Clock::time_point due_by, const Interrupt& interrupt) {
    // Whoever has just taken a page of the stock's is to be named at once.
    if (shortfall().beyond(std::exchange(audited_shortfall_, shortfall())) != Amount{})
        due_by = Clock::time_point::max();
    bool may_lack_pds = false;
    for (auto next = leases_.begin(); next != leases_.end();) {
        const auto lease = next++;
        if (lease->state != LeaseState::kOpen || lease->next_audit > due_by) continue;
        lease->schedule_audit();
        if (!lease->contents.context) continue;
        auto result = audit(lease->contents, lease->table->get(), quota_for(lease->request.units));
        if (!lease->has_finding(kOverUse)) lease->over_use_since = Clock::now();
        if (result) lease->audit = std::move(*result);
        may_lack_pds = may_lack_pds || lease->audit.objects.has_many_pds();
        if (result.code() == EIO) {
            note_reset(*lease);
            leases_.erase(lease);
        }
        if (interrupt()) break;
    }
    if (may_lack_pds && stock_ && !shortage_) shortage_ = find_shortage(nic_);
}

// The audit is for whoever words the error, who must know which lease has too much.
Error LeaseBook::explain_failure(const Error& error) {
    if (!is_exhausted(error.code)) return error;
    shortage_ = find_shortage(nic_);
    audit_leases(Clock::time_point::max(), [] { return false; });
    return shortage_ ? error_for(*shortage_) : error;
}

void LeaseBook::note_reset(Lease lease) {
    if (!is_still_held(lease)) return;
    lease.state = LeaseState::kReset;
    lease.since = Clock::now();
    lease.audit = {};
    reset_leases_.push_back(std::move(lease));
}

bool LeaseBook::is_still_held(const Lease& reset) const {
    return std::ranges::any_of(reset.request.grants, [&](const GrantPtr& grant) {
        return is_held(*grant, address(), reset.id) || is_held(*grant, address(), kResetLeaseId);
    });
}

}  // namespace verbshare
