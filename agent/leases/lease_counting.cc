// The part of LeaseBook that only counts: what each lease may have, and what the stock should hold.

#include <algorithm>

#include "agent/leases/lease_book.h"

namespace verbshare {

LeaseReport LeaseBook::report() const {
    // How long a shortage is put down to a lease whose pages are on their way back.
    constexpr std::chrono::seconds kDrainGrace{10};
    const Clock::time_point now = Clock::now();
    LeaseReport report{.reset_leases = reset_leases_,
                       .shortage = shortage_,
                       .stocked = stock_.has_value(),
                       .holds_unreadable = !unrecovered_.empty()};
    report.leases.reserve(leases_.size());
    for (const Entry& lease : leases_) {
        report.leases.emplace_back(lease).quota = quota_for(lease.request.units);
        if (now - lease.since < kDrainGrace) report.owed = report.owed.plus(lease.owed);
        if (lease.state == LeaseState::kOpen)
            report.next_check =
                std::min({report.next_check, lease.next_audit, lease.owners.next_sweep(),
                          lease.waits_until.value_or(report.next_check)});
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

uint32_t LeaseBook::wanted_shared_pages(const Entry* gone) const {
    const size_t surplus = std::ranges::count_if(reservation_.surplus, std::not_fn(is_part));
    const size_t all = reservation_.shared_pages + reservation_.bundles.count +
                       std::min<size_t>(surplus, kMaxSharedPages);
    const size_t leased = std::ranges::count_if(
        leases_, [gone](const Entry& lease) { return lease.has_units() && &lease != gone; });
    return all - std::min(all, leased);
}

Amount LeaseBook::wanted(const Entry* gone) const {
    UnitSet leased;
    for (const Entry& lease : leases_) {
        if (!lease.has_units() || &lease == gone) continue;
        leased.insert(leased.end(), lease.request.units.begin(), lease.request.units.end());
    }
    std::erase_if(leased, [this](UnitKey unit) {
        return !reservation_.advertises(unit) &&
               !std::ranges::binary_search(reservation_.surplus, unit);
    });
    const Bundles& bundles = reservation_.bundles;
    const uint32_t tds = reservation_.td_units + bundles.count * bundles.td_units;
    const uint32_t vars = reservation_.var_units + bundles.count * bundles.var_units;
    const Amount all{tds + (blueflame_ ? vars : 0) + wanted_shared_pages(gone), vars};
    return all.plus(quota_for(reservation_.surplus)).beyond(quota_for(as_set(std::move(leased))));
}

}  // namespace verbshare
