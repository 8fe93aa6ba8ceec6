#include "kube/dra/claim_grants.h"

#include <sys/file.h>

#include <algorithm>

#include "base/host/log.h"
#include "kube/dra/cdi_spec.h"
#include "kube/resource_claim.h"

namespace verbshare::kube {
namespace {

// The plugin empties drafts/ as it starts, and then leaves alone what it did not make.
Path drafts_of(const StateDir& state) {
    return state.drafts() / "claims";
}

pb::Container owner_of(const k8s::ResourceClaim& claim) {
    pb::Container owner;
    owner.set_namespace_(claim.metadata().namespace_());
    owner.set_name("claim:" + claim.metadata().name());
    owner.set_pod(first_pod_of(claim));
    return owner;
}

Error too_few(const Need& need, const pb::Offer& offer, size_t free) {
    const Error error =
        fail(EAGAIN, offer.address(), " has ", free, " free ", capacity_name(need.resource.kind()),
             ", and request ", need.request, " needs ", need.counts.at(offer.address()));
    if (!offer.has_fault())
        return error.with_fix("an earlier pod must end first (see verbsharectl status)");
    return fail(EAGAIN, error.cause(), ": ", offer.fault().problem().cause())
        .with_fix(offer.fault().problem().fix());
}

}  // namespace

ClaimGrants::ClaimGrants(StateDir state, Path cdi_dir)
    : state_(std::move(state)), cdi_dir_(std::move(cdi_dir)), writer_(state_, drafts_of(state_)) {}

Result<std::vector<ClaimGrants::Provided>> ClaimGrants::provide(
    const k8s::ResourceClaim& claim, const std::vector<Need>& needs, const std::string& pod_files,
    const std::function<bool()>& has_left) {
    const auto turn = take_turn();
    if (!turn) return turn.error();
    // A kubelet that has given up may have had the claim unprepared by now.
    if (has_left()) return fail(ECANCELED, "the kubelet no longer waits");
    const std::string& uid = claim.metadata().uid();
    std::vector<std::string> names;
    names.reserve(needs.size());
    for (const Need& need : needs) {
        names.push_back(find(uid, need));
    }
    // Any others are of an earlier allocation of this claim.
    if (auto ended = end_all_but(uid, names); !ended) return ended.error();

    std::vector<Provided> provided;
    CdiSpec spec(cdi_dir_, uid);
    for (size_t at = 0; at < needs.size(); ++at) {
        const auto name = names[at].empty() ? create(claim, needs[at], pod_files) : names[at];
        if (!name) return name.error();
        const Grant& grant = grants_.at(*name);
        const std::string& version = grant.record.pod_files();
        // A container may have several claims, so the resource's name alone would not do. No more
        // of a grant's name is shown than the status has.
        const ContainerEdits edits = container_edits(
            needs[at].resource, grant.units, state_.grants() / *name,
            version.empty() ? Path() : state_.pod_files() / version, "claim-" + name->substr(0, 8));
        // The kubelet keeps each name that it was ever given, so none may change with the grant.
        provided.push_back({*name, spec.add(uid + "-" + std::to_string(at), edits)});
    }
    // Each time, since a reboot loses it and may rename the device nodes.
    if (auto written = spec.write(); !written) return written.error();
    return provided;
}

Result<> ClaimGrants::end(const std::string& uid) {
    const auto turn = take_turn();
    if (!turn) return turn.error();
    const Result<> removed = CdiSpec(cdi_dir_, uid).remove();
    return removed ? end_all_but(uid, {}) : removed;
}

Result<std::map<std::string, pb::ClaimRequest>> ClaimGrants::claims() {
    const auto turn = take_turn();
    if (!turn) return turn.error();
    std::map<std::string, pb::ClaimRequest> claims;
    for (const auto& [name, grant] : grants_) {
        if (grant.is_claimed()) claims[grant.record.claim().uid()] = grant.record.claim();
    }
    return claims;
}

Result<ClaimGrants::Turn> ClaimGrants::take_turn() {
    std::unique_lock lock(mutex_);
    auto directory = open_file(state_.grants().c_str(), O_RDONLY | O_DIRECTORY);
    if (!directory) return directory.error().with_code(EAGAIN).with_fix("start the agent");
    if (flock(directory->get(), LOCK_EX) != 0) return fail_errno("cannot lock ", state_.grants());
    // Whatever is there was left by a driver that was killed.
    remove_tree(drafts_of(state_));

    // The markers first, because the agent removes a grant before its marker.
    const std::vector<std::string> over = list_directory(state_.over());
    const std::vector<std::string> names = list_directory(state_.grants());
    std::erase_if(grants_, [&](const auto& known) {
        return !std::ranges::binary_search(names, known.first);
    });
    for (const std::string& name : names) {
        if (!grants_.contains(name)) {
            Grant grant;
            const auto read =
                read_grant_file(state_.grants() / name / kGrantRecordFile, grant.record);
            if (may_be_read_later(read.code())) return read.error().with_code(EAGAIN);
            if (!read) continue;
            for (const std::string& id : grant.record.units()) {
                if (const auto unit = parse_unit(id)) grant.units.push_back(*unit);
            }
            grants_[name] = std::move(grant);
        }
        grants_[name].over |= std::ranges::binary_search(over, name);
    }
    return Turn{std::move(lock), std::move(*directory)};
}

// Empty if there is none. The pool may have been renamed since, so its name is not compared.
std::string ClaimGrants::find(const std::string& uid, const Need& need) const {
    for (const auto& [name, grant] : grants_) {
        const pb::ClaimRequest& of = grant.record.claim();
        if (grant.is_claimed() && of.uid() == uid && of.request() == need.request &&
            count_by_device(grant.units) == need.counts &&
            grant.units.front().kind == need.resource.kind())
            return name;
    }
    return "";
}

Result<std::string> ClaimGrants::create(const k8s::ResourceClaim& claim, const Need& need,
                                        const std::string& pod_files) {
    const auto units = choose_units(need);
    if (!units) return units.error();
    pb::GrantRecord record = make_record(need.resource, *units);
    record.set_pod_files(pod_files);
    *record.mutable_owner() = owner_of(claim);
    pb::ClaimRequest& of = *record.mutable_claim();
    of.set_namespace_(claim.metadata().namespace_());
    of.set_claim(claim.metadata().name());
    of.set_uid(claim.metadata().uid());
    of.set_request(need.request);
    auto name = writer_.write(record);
    // With it there, a state directory that has lost grants/ would be taken for somebody else's.
    rmdir(drafts_of(state_).c_str());
    if (!name) return name;
    log::info("granted", {{"namespace", of.namespace_()},
                          {"claim", of.claim()},
                          {"resource", record.resource()},
                          {"units", std::to_string(units->size())},
                          {"grant", name->substr(0, 8)}});
    grants_[*name] = {std::move(record), *units};
    return name;
}

// The scheduler counts, and leaves the choice of units to the node.
Result<std::vector<Unit>> ClaimGrants::choose_units(const Need& need) const {
    const pb::UnitKind kind = need.resource.kind();
    std::vector<Unit> chosen;
    for (const auto& [address, count] : need.counts) {
        const pb::Offer& offer = *find_offer(need.resource, address);
        // A unit of a grant that has ended may still be held, and its next owner would wait.
        enum Use { kFree, kWasGranted, kTaken };
        std::vector<Use> uses(offer.units(), kFree);
        const auto note = [&](uint32_t index, Use use) {
            if (index < uses.size()) uses[index] = std::max(uses[index], use);
        };
        for (const uint32_t index : offer.unhealthy()) {
            note(index, kTaken);
        }
        for (const auto& [name, grant] : grants_) {
            for (const Unit& unit : grant.units) {
                if (unit.kind == kind && unit.address == address)
                    note(unit.index, grant.is_claimed() ? kTaken : kWasGranted);
            }
        }
        uint32_t found = 0;
        for (const Use use : {kFree, kWasGranted}) {
            for (uint32_t index = 0; index < uses.size() && found < count; ++index) {
                if (uses[index] != use) continue;
                chosen.push_back({address, kind, index});
                ++found;
            }
        }
        if (found < count) return too_few(need, offer, found);
    }
    std::ranges::sort(chosen);
    return chosen;
}

Result<> ClaimGrants::end_all_but(const std::string& uid, const std::vector<std::string>& kept) {
    for (auto& [name, grant] : grants_) {
        const pb::ClaimRequest& of = grant.record.claim();
        if (!grant.is_claimed() || of.uid() != uid || std::ranges::count(kept, name) > 0) continue;
        if (auto marked = mark_over(state_, name); !marked)
            return marked.error().with_fix("free some space there, or make it writable");
        grant.over = true;
        log::info(
            "grant ended",
            {{"namespace", of.namespace_()}, {"claim", of.claim()}, {"grant", name.substr(0, 8)}});
    }
    return {};
}

}  // namespace verbshare::kube
