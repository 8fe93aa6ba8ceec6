#include "plugin/allocation/grant_tracker.h"

#include <algorithm>

#include "base/fd.h"
#include "plugin/allocation/inventory.h"

namespace verbshare::plugin {
namespace {

// In a grant's directory: its pod, as a pb::Container, if no list could tell that again.
constexpr const char* kGrantPodFile = "pod";

pb::Container init_container_of(const PodName& pod) {
    pb::Container container;
    container.set_namespace_(pod.namespace_name);
    container.set_pod(pod.name);
    return container;
}

}  // namespace

Result<> GrantTracker::load(Clock::time_point now) {
    Result<> outcome;
    std::vector<std::string> loaded;
    for (const std::string& name : list_directory(state_.grants())) {
        if (grants_.contains(name) || unsaved_ends_.contains(name)) continue;
        if (access((state_.over() / name).c_str(), F_OK) == 0) continue;
        pb::GrantRecord record;
        const auto read = read_grant_file(state_.grants() / name / kGrantRecordFile, record);
        if (may_be_read_later(read.code())) outcome = read;
        Grant* grant = read ? insert(name, record, now) : nullptr;
        if (grant == nullptr) continue;
        loaded.push_back(name);
        if (pb::GrantStart start;
            read_grant_file(state_.grants() / name / kGrantStartFile, start)) {
            grant->start = start.youngest_unix_nanos();
            youngest_unix_nanos_ = std::max(youngest_unix_nanos_, *grant->start);
        }
        if (pb::Container pod; read_grant_file(state_.grants() / name / kGrantPodFile, pod)) {
            grant->maybe_of = {pod_of(pod)};
            grant->pod_saved = true;
        }
    }
    std::set<Grant*> over;
    for (const std::string& name : loaded) {
        Grant& grant = grants_.at(name);
        // It may have opened after the others here were allocated, as an init container does.
        if (!grant.start && was_opened(grant)) note_start(grant);
        over.merge(superseded_around(grant));
    }
    end(over);
    return outcome;
}

void GrantTracker::note_request(const std::string& resource, const std::vector<Unit>& available,
                                const std::vector<Unit>& reused, const Owners* owners) {
    const auto is_free = [&](const Unit& unit) {
        return std::ranges::binary_search(available, unit) &&
               !std::ranges::binary_search(reused, unit);
    };
    for (auto& [name, grant] : grants_) {
        if (grant.resource == resource && std::ranges::any_of(grant.units, is_free))
            note_free(grant);
    }
    std::ignore = save();
    if (owners != nullptr) note_owners(*owners);
    requesting_ = owners != nullptr ? arrived_ : PodNames();
}

void GrantTracker::add(const std::string& name, const pb::GrantRecord& record,
                       Clock::time_point now) {
    Grant* grant = insert(name, record, now);
    if (grant == nullptr) return;
    std::set<Grant*> older;
    for (const Unit& unit : grant->units) {
        const Chain& chain = chains_.at(grant->resource).at(unit);
        older.insert(chain.begin(), std::ranges::find(chain, grant));
    }
    // A kubelet that has just restarted starts containers with no PreStartContainer.
    std::erase_if(older, [this](const Grant* other) { return !was_opened(*other); });
    older.merge(superseded_around(*grant));
    grant->maybe_of = std::exchange(requesting_, {});
    // No request comes for a container that only reuses an init container's units.
    for (Grant* other : chains_.at(grant->resource).at(grant->units.front())) {
        if (grant->maybe_of.empty() && !older.contains(other)) grant->maybe_of = other->maybe_of;
    }
    end(older);
}

Result<std::vector<std::string>> GrantTracker::start(const std::string& resource,
                                                     const std::vector<Unit>& units,
                                                     const Owners* owners, Clock::time_point now) {
    if (units.empty()) return no_units();
    // The agent may have put back a grant that was missing when the plugin started.
    const Result<> loaded = matching(resource, units, now).empty() ? load(now) : Result<>();
    const Chain candidates = matching(resource, units, now);
    if (candidates.empty() && !loaded) return loaded.error();
    if (candidates.empty()) {
        return fail(ENOENT, "no grant has exactly these units (", unit_id(units.front()),
                    " and any others): it was lost, or they went to a later pod")
            .with_fix("recreate the pod");
    }
    // An init container and its successor may have the same units. Either may be the one that
    // starts, and either can use the lease.
    for (Grant* grant : candidates) {
        if (!grant->start) note_start(*grant);
        grant->touched = now;
        // Only a list can take this back, so it is not said on a node that has none.
        if (owners != nullptr || grant->in_use.has_value()) grant->in_use = true;
    }
    std::ignore = save();

    std::vector<std::string> names{candidates.back()->name};
    const Owner* owner = owners != nullptr ? find_owner(*owners, resource, units) : nullptr;
    if (owner == nullptr) return names;
    for (const auto& [other_resource, other_units] : owner->units) {
        const Chain others = matching(other_resource, other_units, now);
        if (other_resource != resource && !others.empty()) names.push_back(others.back()->name);
    }
    return names;
}

void GrantTracker::note_owners(const Owners& owners) {
    if (owners.asked < last_list_) return;
    last_list_ = owners.asked;
    PodNames arrived;
    std::ranges::set_difference(owners.pods_without_units, without_units_,
                                std::inserter(arrived, arrived.end()));
    without_units_ = owners.pods_without_units;
    if (!arrived.empty()) {
        arrived_ = std::move(arrived);
        arrived_at_ = owners.asked;
    }

    std::set<const Grant*> had_pod;
    for (auto& [name, grant] : grants_) {
        if (std::exchange(grant.has_pod, false)) had_pod.insert(&grant);
    }
    PodNames with_units;
    for (const Owner& owner : owners.containers) {
        with_units.insert(pod_of(owner.container));
        for (const auto& [resource, units] : owner.units) {
            const Chain candidates = matching(resource, units, owners.asked);
            if (candidates.empty()) continue;
            candidates.back()->owner = owner.container;
            candidates.back()->has_pod = true;
            forget_arrival(*candidates.back());
        }
    }
    std::vector<Grant*> unlisted;
    for (auto& [name, grant] : grants_) {
        if (!grant.was_listed() && grant.added <= owners.asked) unlisted.push_back(&grant);
    }
    find_pods_by_units(unlisted);
    for (Grant* grant : unlisted) {
        find_pod_by_arrival(*grant, with_units);
    }

    for (auto& [name, grant] : grants_) {
        if (grant.has_pod) {
            grant.in_use = true;
        } else if (grant.in_use != false &&
                   (had_pod.contains(&grant) || owners.asked - grant.touched > kUnlistedGrace)) {
            grant.in_use = false;
            grant.touched = std::max(grant.touched, owners.asked);
        }
    }
}

void GrantTracker::end_unoffered(const pb::Inventory& inventory, Clock::time_point now) {
    std::set<Grant*> over;
    for (auto& [name, grant] : grants_) {
        if (!grant.long_finished(now)) continue;
        const pb::Resource* resource = find_resource(inventory, grant.resource);
        const auto offered = [&](const Unit& unit) { return offers_unit(*resource, unit); };
        if (resource == nullptr || !std::ranges::all_of(grant.units, offered)) over.insert(&grant);
    }
    end(over);
}

Result<> GrantTracker::save() {
    Result<> outcome;
    const auto done = [&outcome](const Result<>& written) {
        // The agent puts back a grant's directory that is missing.
        if (!written && written.code() != ENOENT) outcome = written;
        return static_cast<bool>(written);
    };
    std::erase_if(unsaved_ends_,
                  [&](const std::string& name) { return done(mark_over(state_, name)); });
    std::erase_if(unsaved_starts_, [&](const std::string& name) {
        pb::GrantStart start;
        start.set_youngest_unix_nanos(*grants_.at(name).start);
        return done(
            replace_file(state_.grants() / name / kGrantStartFile, encode_state(start), 0400));
    });
    return outcome;
}

pb::UseRequest GrantTracker::uses() const {
    pb::UseRequest request;
    for (const auto& [name, grant] : grants_) {
        if (!grant.in_use.has_value()) continue;
        pb::UseRequest::Grant& use = *request.add_grants();
        use.set_name(name);
        use.set_in_use(*grant.in_use);
        if (grant.owner) *use.mutable_owner() = *grant.owner;
    }
    // So that their ready leases go, although the disk cannot say that they are over.
    for (const std::string& name : unsaved_ends_) {
        request.add_grants()->set_name(name);
    }
    return request;
}

std::set<std::string> GrantTracker::resources() const {
    std::set<std::string> names;
    for (const auto& [resource, chains] : chains_) {
        names.insert(resource);
    }
    return names;
}

GrantTracker::Usage GrantTracker::usage(const pb::Resource& resource) const {
    Usage usage;
    for (const pb::Offer& offer : resource.offers()) {
        usage.free[offer.address()] =
            offer.units() - std::min<uint32_t>(offer.units(), offer.unhealthy_size());
    }
    if (!chains_.contains(resource.name())) return usage;
    for (const auto& [unit, chain] : chains_.at(resource.name())) {
        const Grant& last = *chain.back();
        usage.largest_grant = std::max(usage.largest_grant, last.units.size());
        const bool taken = last.has_pod || (last.added > last_list_ && last.in_use != false);
        if (!taken || !offers_unit(resource, unit)) continue;
        if (!requesting_.empty() && last.added > arrived_at_ && !last.was_listed()) {
            usage.reusable_on.insert(unit.address);
        }
        if (!std::ranges::binary_search(find_offer(resource, unit.address)->unhealthy(),
                                        unit.index))
            --usage.free[unit.address];
    }
    return usage;
}

// Null for a record that is not sound, and for a claim's, whose resource has no slash in its name.
GrantTracker::Grant* GrantTracker::insert(const std::string& name, const pb::GrantRecord& record,
                                          Clock::time_point now) {
    if (grants_.contains(name)) return &grants_.at(name);
    youngest_unix_nanos_ = std::max(youngest_unix_nanos_, record.allocated_unix_nanos());
    auto units = parse_units(record.units());
    if (!units || units->empty() || !is_resource_name(record.resource())) return nullptr;
    Grant& grant = grants_[name] = {.name = name,
                                    .resource = record.resource(),
                                    .units = std::move(*units),
                                    .allocated = record.allocated_unix_nanos(),
                                    .added = now,
                                    .touched = now};
    for (const Unit& unit : grant.units) {
        Chain& chain = chains_[grant.resource][unit];
        chain.insert(std::ranges::upper_bound(chain, grant.allocated, {}, &Grant::allocated),
                     &grant);
    }
    return &grant;
}

// Among the grants that share a unit with this one, those that have lost it to a later pod.
std::set<GrantTracker::Grant*> GrantTracker::superseded_around(const Grant& grant) const {
    std::set<Grant*> superseded;
    for (const Unit& unit : grant.units) {
        const Chain& chain = chains_.at(grant.resource).at(unit);
        const Grant& youngest = *chain.back();
        size_t younger = chain.size();
        for (Grant* other : chain) {
            if (--younger >= kMaxGrantsPerUnit || youngest.added - other->added >= kExpiry ||
                (other->start && *other->start < youngest.allocated)) {
                superseded.insert(other);
            }
        }
    }
    return superseded;
}

void GrantTracker::end(const std::set<Grant*>& grants) {
    for (Grant* grant : grants) {
        auto& chains = chains_.at(grant->resource);
        for (const Unit& unit : grant->units) {
            std::erase(chains.at(unit), grant);
            if (chains.at(unit).empty()) chains.erase(unit);
        }
        if (chains.empty()) chains_.erase(grant->resource);
        unsaved_starts_.erase(grant->name);
        unsaved_ends_.insert(grant->name);
        grants_.erase(grants_.find(grant->name));
    }
    std::ignore = save();
}

// A start is known by the youngest grant that named one of its units by then, which no step of the
// clock can upset.
void GrantTracker::note_start(Grant& grant) {
    grant.start = grant.allocated;
    for (const Unit& unit : grant.units) {
        grant.start = std::max(*grant.start, chains_.at(grant.resource).at(unit).back()->allocated);
    }
    unsaved_starts_.insert(grant.name);
}

// The kubelet offers its units again, so its pod has gone.
void GrantTracker::note_free(Grant& grant) {
    if (!grant.start) note_start(grant);  // any younger grant is then a later pod's
    // If that name is still listed, another pod has arrived under it.
    if (grant.pod_saved) without_units_.erase(*grant.maybe_of.begin());
    forget_arrival(grant);
    grant.has_pod = false;
    grant.in_use = false;
}

// Grants that share a unit, and are not over, are of one pod. Leaves those that share none.
void GrantTracker::find_pods_by_units(std::vector<Grant*>& unlisted) {
    const auto found = [this](Grant* grant) {
        for (const Unit& unit : grant->units) {
            const Chain& chain = chains_.at(grant->resource).at(unit);
            const auto other = std::ranges::find_if(chain, &Grant::has_pod);
            if (other == chain.end()) continue;
            grant->owner = init_container_of(pod_of(*(*other)->owner));
            grant->has_pod = true;
            forget_arrival(*grant);
            return true;
        }
        return false;
    };
    while (std::erase_if(unlisted, found) > 0) {
    }
}

// Pods that ask for no units may have arrived with it. Then it has no name, and it counts until the
// first of them goes. Before 1.34 a pod that has finished is still listed, without its units.
void GrantTracker::find_pod_by_arrival(Grant& grant, const PodNames& with_units) {
    PodNames& pods = grant.maybe_of;
    const auto has_units = [&](const PodName& pod) { return with_units.contains(pod); };
    if (const auto pod = std::ranges::find_if(pods, has_units); pod != pods.end()) {
        pods = PodNames{*pod};
        grant.pod_had_units = true;
    } else if (pods.empty() || grant.pod_had_units ||
               !std::ranges::includes(without_units_, pods)) {
        // A kubelet that has just restarted lists no pod at all.
        if (!with_units.empty() || !without_units_.empty()) forget_arrival(grant);
        return;
    }
    grant.has_pod = true;
    if (pods.size() > 1 || (grant.owner && grant.pod_saved)) return;
    grant.owner = init_container_of(*pods.begin());
    grant.pod_saved = static_cast<bool>(replace_file(state_.grants() / grant.name / kGrantPodFile,
                                                     encode_state(*grant.owner), 0400));
}

// A name is weaker than a unit, since a later pod may have the same one.
void GrantTracker::forget_arrival(Grant& grant) {
    grant.maybe_of.clear();
    if (std::exchange(grant.pod_saved, false))
        unlink((state_.grants() / grant.name / kGrantPodFile).c_str());
}

// In doubt it was not, which keeps the grant.
bool GrantTracker::was_opened(const Grant& grant) const {
    return access((state_.grants() / grant.name / kGrantOpenedFile).c_str(), F_OK) == 0;
}

GrantTracker::Chain GrantTracker::matching(const std::string& resource,
                                           const std::vector<Unit>& units,
                                           Clock::time_point time) const {
    const auto chains = chains_.find(resource);
    if (chains == chains_.end() || !chains->second.contains(units.front())) return {};
    Chain found = chains->second.at(units.front());
    std::erase_if(found,
                  [&](const Grant* grant) { return grant->units != units || grant->added > time; });
    return found;
}

}  // namespace verbshare::plugin
