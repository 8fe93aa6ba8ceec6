#include "agent/grants/grant_book.h"

#include <algorithm>
#include <span>

namespace verbshare {
namespace {

// An init container is never listed, so a grant that never was gets this long to open its lease.
constexpr std::chrono::seconds kUnlistedGrace{30};

WallTime allocated(const GrantPtr& grant) {
    return WallTime(grant->allocated_nanos);
}

bool is_within(const Grant& grant, const std::vector<Share>& units) {
    return std::ranges::all_of(grant.shares, [&](const Share& share) {
        const auto there = std::ranges::find(units, share.address, &Share::address);
        return there != units.end() && std::ranges::includes(there->units, share.units);
    });
}

}  // namespace

WallTime wall_time() {
    return std::chrono::system_clock::now().time_since_epoch();
}

void GrantBook::add(const GrantPtr& grant, WallTime now, std::optional<WallTime> start) {
    // A run has no kubelet: it lasts until it is removed.
    const bool is_run = !grant->run.empty();
    entries_[grant] = {.presumed_until = now + kPresumption,
                       .touched = allocated(grant),
                       .start = start,
                       .listed = is_run};
    if (is_run) return;
    for (const Share& share : grant->shares) {
        for (const UnitKey unit : share.units) {
            Chain& chain = chains_[share.address][unit];
            const auto place = std::ranges::upper_bound(chain, allocated(grant), {}, allocated);
            size_t younger = chain.size();
            for (const GrantPtr& older : std::span(chain.begin(), place)) {
                const bool crowded = younger-- >= kMaxGrantsPerUnit;
                // Each resource has its own books at the kubelet.
                if (older->resource != grant->resource) continue;
                const auto& started = entries_.at(older).start;
                if ((started && *started < allocated(grant)) || crowded ||
                    allocated(grant) - allocated(older) >= kExpiry) {
                    superseded_.insert(older);
                }
            }
            chain.insert(place, grant);
        }
    }
}

void GrantBook::remove(const GrantPtr& grant) {
    for (const Share& share : grant->shares) {
        auto& on_device = chains_[share.address];
        for (const UnitKey unit : share.units) {
            std::erase(on_device[unit], grant);
            if (on_device[unit].empty()) on_device.erase(unit);
        }
    }
    entries_.erase(grant);
    superseded_.erase(grant);
}

void GrantBook::note_start(const GrantPtr& grant, Entry& entry) {
    if (entry.start || !grant->run.empty()) return;
    WallTime youngest = allocated(grant);
    for (const Share& share : grant->shares) {
        for (const UnitKey unit : share.units) {
            youngest = std::max(youngest, allocated(chain_of(share.address, unit).back()));
        }
    }
    entry.start = youngest;
    if (first_started_) first_started_(grant, youngest);
}

const GrantBook::Chain& GrantBook::chain_of(const std::string& address, UnitKey unit) const {
    static const Chain kNone;
    const auto device = chains_.find(address);
    if (device == chains_.end()) return kNone;
    const auto chain = device->second.find(unit);
    return chain != device->second.end() ? chain->second : kNone;
}

std::set<GrantPtr> GrantBook::grants_within(const std::vector<Share>& units,
                                            WallTime before) const {
    std::set<GrantPtr> found;
    for (const Share& share : units) {
        for (const UnitKey unit : share.units) {
            const Chain& chain = chain_of(share.address, unit);
            const auto youngest =
                std::find_if(chain.rbegin(), chain.rend(), [&](const auto& grant) {
                    return found.contains(grant) ||
                           (allocated(grant) <= before && is_within(*grant, units));
                });
            if (youngest != chain.rend()) found.insert(*youngest);
        }
    }
    return found;
}

Result<std::vector<GrantPtr>> GrantBook::start(const std::vector<Share>& units,
                                               const std::vector<Share>& linked, WallTime now) {
    if (units.empty()) return fail(EINVAL, "a container cannot start with no device IDs");
    // An init container and its successor may have the same units. Either may be the one that
    // starts, and either can use the lease.
    const Share& first = units.front();
    GrantPtr youngest;
    for (const GrantPtr& grant : chain_of(first.address, first.units.front())) {
        if (grant->shares != units || is_superseded(grant)) continue;
        youngest = grant;
        Entry& entry = entries_.at(grant);
        note_start(grant, entry);
        entry.finished = false;
        entry.touched = now;
    }
    if (!youngest) {
        const UnitKey unit = first.units.front();
        return fail(ENOENT, "no grant has exactly these units (",
                    unit_id(first.address, kind_of(unit), index_of(unit)),
                    " and any others): it was lost, or they went to a later pod")
            .with_fix("recreate the pod");
    }
    std::vector<GrantPtr> grants{youngest};
    for (const GrantPtr& grant : grants_within(linked, WallTime::max())) {
        if (grant->resource != youngest->resource && !is_superseded(grant)) grants.push_back(grant);
    }
    return grants;
}

void GrantBook::note_open(const GrantPtr& grant) {
    if (const auto entry = entries_.find(grant); entry != entries_.end()) {
        note_start(grant, entry->second);
        entry->second.presumed_until = {};
    }
}

Result<std::vector<GrantPtr>> GrantBook::set_owners(const pb::OwnersRequest& list) {
    const WallTime listed_at(std::max<int64_t>(0, list.listed_unix_nanos()));
    std::unordered_map<GrantPtr, const pb::Container*> owners;
    for (const auto& owner : list.owners()) {
        auto units = parse_shares(owner.units());
        if (!units) return units.error();
        for (const GrantPtr& grant : grants_within(*units, listed_at)) {
            owners[grant] = &owner.container();
        }
    }

    std::vector<GrantPtr> finished;
    for (auto& [grant, entry] : entries_) {
        if (!grant->run.empty() || allocated(grant) > listed_at) continue;
        const auto owner = owners.find(grant);
        if (owner != owners.end()) {
            entry.owner = *owner->second;
            entry.finished = false;
        } else if (!entry.finished &&
                   (entry.listed || listed_at - entry.touched > kUnlistedGrace)) {
            entry.finished = true;
            entry.touched = std::max(entry.touched, listed_at);
            finished.push_back(grant);
        }
        entry.listed = owner != owners.end();
    }
    return finished;
}

bool GrantBook::is_superseded(const GrantPtr& grant) const {
    return superseded_.contains(grant) || !entries_.contains(grant);
}

std::vector<GrantPtr> GrantBook::long_finished(WallTime now) const {
    std::vector<GrantPtr> grants;
    for (const auto& [grant, entry] : entries_) {
        if (entry.finished && now - entry.touched >= kExpiry) grants.push_back(grant);
    }
    return grants;
}

std::vector<GrantPtr> GrantBook::in_use(WallTime now) const {
    std::vector<GrantPtr> grants;
    for (const auto& [grant, entry] : entries_) {
        const bool presumed = !entry.finished && now < entry.presumed_until;
        if ((entry.listed || presumed) && !superseded_.contains(grant)) grants.push_back(grant);
    }
    return grants;
}

std::optional<WallTime> GrantBook::next_lapse(WallTime now) const {
    std::optional<WallTime> next;
    for (const auto& [grant, entry] : entries_) {
        if (entry.listed || entry.finished || entry.presumed_until <= now) continue;
        next = std::min(next.value_or(WallTime::max()), entry.presumed_until);
    }
    return next;
}

const pb::Container* GrantBook::owner(const std::vector<GrantPtr>& grants) const {
    for (const GrantPtr& grant : grants) {
        const auto entry = entries_.find(grant);
        if (entry != entries_.end() && entry->second.owner) return &*entry->second.owner;
    }
    return nullptr;
}

std::vector<GrantPtr> GrantBook::all() const {
    std::vector<GrantPtr> grants;
    grants.reserve(entries_.size());
    for (const auto& [grant, entry] : entries_) {
        grants.push_back(grant);
    }
    return grants;
}

}  // namespace verbshare
