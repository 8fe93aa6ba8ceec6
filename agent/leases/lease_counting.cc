// The part of LeaseBook that only counts: what each lease may have, and what the stock should hold.

#include <algorithm>

#include "agent/leases/lease_book.h"

namespace verbshare {

LeaseReport LeaseBook::report() const {
    LeaseReport report{.stocked = stock_.has_value()};
    report.leases.reserve(leases_.size());
    for (const Lease& lease : leases_) {
        report.leases.emplace_back(lease).quota = quota_for(lease.claim.units);
    }
    if (stock_) {
        report.held = stock_->held();
        report.wanted = wanted();
        report.wanted_shared_pages = wanted_shared_pages();
    }
    return report;
}

Amount LeaseBook::quota_for(const UnitSet& units) const {
    const uint32_t vars = count_of(units, pb::UNIT_KIND_VAR);
    return {count_of(units, pb::UNIT_KIND_TD) + (blueflame_ ? vars : 0), vars};
}

uint32_t LeaseBook::wanted_shared_pages() const {
    const size_t all = reservation_.capacity.shared_pages +
                       std::min<size_t>(reservation_.surplus.size(), kMaxSharedPages);
    const size_t leased = std::ranges::count_if(
        leases_, [](const Lease& lease) { return lease.state != LeaseState::kDraining; });
    return all - std::min(all, leased);
}

Amount LeaseBook::wanted() const {
    const Capacity& capacity = reservation_.capacity;
    UnitSet leased;
    for (const Lease& lease : leases_) {
        if (lease.state == LeaseState::kDraining) continue;
        leased.insert(leased.end(), lease.claim.units.begin(), lease.claim.units.end());
    }
    std::erase_if(leased, [this](UnitKey unit) {
        return !reservation_.advertises(unit) &&
               !std::ranges::binary_search(reservation_.surplus, unit);
    });
    const Amount taken = quota_for(as_set(std::move(leased)));
    const Amount surplus = quota_for(reservation_.surplus);
    const uint32_t pages = capacity.td_units + (blueflame_ ? capacity.var_units : 0);
    return {pages + surplus.pages - taken.pages + wanted_shared_pages(),
            capacity.var_units + surplus.vars - taken.vars};
}

Amount LeaseBook::shortfall() const {
    return stock_ ? wanted().beyond(stock_->held()) : Amount{};
}

}  // namespace verbshare
