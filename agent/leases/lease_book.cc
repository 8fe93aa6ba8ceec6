#include "agent/leases/lease_book.h"

#include <algorithm>
#include <chrono>
#include <ctime>
#include <map>

namespace verbshare {
namespace {

// How long the kernel may take to free the pages of a context whose holders have all ended.
constexpr std::chrono::seconds kTeardown{5};

void enter(Lease& lease, LeaseState state) {
    lease.state = state;
    lease.since_unix_seconds = std::time(nullptr);
    lease.audit = {};
}

bool occupies(const Lease& lease, const UnitSet& units) {
    return lease.state != LeaseState::kDraining && overlap(lease.claim.units, units);
}

template <size_t Size>
std::array<char, Size> terminated(const std::string& text) {
    std::array<char, Size> bytes{};
    text.copy(bytes.data(), Size - 1);
    return bytes;
}

}  // namespace

void LeaseBook::recover(const std::vector<GrantPtr>& grants) {
    std::map<uint64_t, std::vector<GrantPtr>> held;
    for (const GrantPtr& grant : claim_on(label_.address, grants).grants) {
        for (const uint64_t id : held_leases(*grant, label_.address)) {
            held[id].push_back(grant);
        }
    }
    for (const auto& [id, holders_grants] : held) {
        Entry& lease = leases_.emplace_back();
        lease.id = id;
        lease.claim = claim_on(label_.address, holders_grants);
        enter(lease, LeaseState::kOpen);
        lease.audit.findings = {kAwaitingHandBack};
    }
}

void LeaseBook::open_stock(ContextPtr context, const DeviceLimits& limits) {
    stock_.emplace(std::move(context), limits);
    blueflame_ = limits.blueflame;
}

void LeaseBook::close_stock() {
    stock_.reset();
    leases_.remove_if([](const Entry& lease) { return lease.state == LeaseState::kReady; });
}

void LeaseBook::forget_all() {
    leases_.clear();
    stock_.reset();
}

void LeaseBook::reserve(Reservation reservation) {
    reservation_ = std::move(reservation);
    refill(wanted());
}

Result<> LeaseBook::prepare(const Claim& claim) {
    drain_abandoned(claim.units);
    // The kubelet starts a container once for each resource, and may link them only the first time.
    for (const Entry& lease : leases_) {
        if (occupies(lease, claim.units) &&
            std::ranges::includes(lease.claim.grants, claim.grants)) {
            return {};
        }
    }
    auto lease = make_ready(claim);
    if (!lease) return lease.error();
    return {};
}

void LeaseBook::release(const GrantPtr& grant) {
    for (Entry& lease : leases_) {
        if (lease.state == LeaseState::kReady &&
            std::ranges::count(lease.claim.grants, grant) > 0) {
            drain(lease);
        }
    }
}

Result<Handout> LeaseBook::open(const Claim& claim, const std::vector<Credential>& credentials,
                                bool may_create) {
    // An opener has no lease through these fds. An agent that died before it answered left a hold.
    give_up_holds(credentials, label_.address);
    drain_abandoned(claim.units);
    auto found = find_open(claim);
    if (!found) return found.error();
    const bool fresh = *found == nullptr;
    if (fresh) {
        if (!may_create) {
            return fail(ESTALE,
                        "this container's units have gone to a later pod, or its run has "
                        "ended")
                .with_fix("recreate the pod");
        }
        found = make_ready(claim);
        if (!found) return found.error();
        if (auto published = publish(**found); !published) {
            drain(**found);
            return published.error();
        }
    }
    Entry& lease = **found;
    for (const Credential& credential : credentials) {
        if (credential.grant->share_on(label_.address) == nullptr) continue;
        if (auto held = place_hold(credential, label_.address, lease.id); !held)
            return held.error();
    }
    return Handout{lease.contents.context, lease.table, fresh};
}

Result<> LeaseBook::hand_back(const Claim& claim, const ContextPtr& context,
                              const wire::Table& table, int table_fd) {
    const wire::TableHeader& header = table.header();
    const auto lease = std::ranges::find_if(leases_, [&](const Entry& entry) {
        return entry.state == LeaseState::kOpen && entry.id == header.lease_id &&
               entry.claim.grants == claim.grants;
    });
    if (lease == leases_.end())
        return fail(ESTALE, "these grants do not hold that lease").with_fix("open it anew");

    // A holder can forge a table, but only its own container is ever given it.
    Contents contents{.context = context,
                      .pd = {header.pd_handle, header.pd_number},
                      .shared_page = header.shared_page,
                      .pages = {table.pages().begin(), table.pages().end()},
                      .vars = {table.vars().begin(), table.vars().end()}};
    auto has_pd = has_its_pd(contents);
    if (!has_pd) return has_pd.error();
    if (!*has_pd) return fail(EINVAL, "that context does not have the lease's PD");
    if (lease->contents.context) return {};  // a sibling was first

    auto witness = context->witness();
    if (!witness) return witness.error();
    // A description of its own, because the pod's could carry locks that must end with the pod.
    auto own_table = open_file(Text<31>("/proc/self/fd/", table_fd).c_str(), O_RDONLY | O_NONBLOCK);
    if (!own_table) return own_table.error();
    lease->contents = std::move(contents);
    lease->table = std::make_shared<Fd>(std::move(*own_table));
    lease->has_ended = std::move(*witness);
    lease->audit = {};
    return {};
}

void LeaseBook::settle() {
    for (Entry& lease : leases_) {
        if (lease.state == LeaseState::kOpen && !has_holder(lease)) drain(lease);
    }
    // Before the refill, so that no lease is forgotten while its pages are still to be fetched.
    forget_ended();
    refill(wanted());
}

void LeaseBook::audit_open_leases() {
    leases_.remove_if([this](Entry& lease) {
        if (lease.state != LeaseState::kOpen || !lease.contents.context) return false;
        auto result = audit(lease.contents, lease.table->get(), quota_for(lease.claim.units));
        if (result) lease.audit = std::move(*result);
        return result.code() == EIO;
    });
}

bool LeaseBook::has_holder(const Entry& lease) const {
    return std::ranges::any_of(lease.claim.grants, [&](const GrantPtr& grant) {
        return is_held(*grant, label_.address, lease.id);
    });
}

void LeaseBook::drain_abandoned(const UnitSet& units) {
    for (Entry& lease : leases_) {
        if (lease.state == LeaseState::kOpen && occupies(lease, units) && !has_holder(lease)) {
            drain(lease);
        }
    }
}

void LeaseBook::forget_ended() {
    leases_.remove_if([](const Entry& lease) {
        return lease.state == LeaseState::kDraining && (!lease.has_ended || lease.has_ended());
    });
}

void LeaseBook::drain(Entry& lease) {
    const bool was_open = lease.state == LeaseState::kOpen;
    const Amount missing_before = was_open ? shortfall() : Amount{};
    // A lease that was never handed back has no witness. Only the stock shows when it has gone.
    if (was_open && !lease.has_ended) {
        lease.has_ended = [this, deadline = std::chrono::steady_clock::now() + kTeardown] {
            return !is_short() || std::chrono::steady_clock::now() >= deadline;
        };
    }
    enter(lease, LeaseState::kDraining);
    const Amount goal = wanted();
    if (lease.contents.context && stock_) {
        empty(*lease.contents.context, [&](uverbs::Object freed) {
            if (!stock_) return;
            Amount next = stock_->held();
            if (freed == uverbs::Object::kUar && next.pages < goal.pages) ++next.pages;
            if (freed == uverbs::Object::kVar && next.vars < goal.vars) ++next.vars;
            refill(next);
        });
    }
    if (was_open && lease.contents.context) {
        // The witness fires early in the context's teardown.
        lease.has_ended = [closed = nic_.discard(std::move(lease.contents.context)),
                           ended = std::move(lease.has_ended)] { return closed() && ended(); };
    }
    lease.contents = {};
    lease.table.reset();
    refill(goal);
    if (was_open) lease.owed = shortfall().beyond(missing_before);
}

void LeaseBook::refill(Amount amount) {
    if (!stock_ || stock_->adjust(amount)) return;
    // One failed command must not give the reserved pages away: the next refill tries again. If
    // there is nothing to keep, the report shows that the stock has gone, and the device is opened
    // again.
    if (stock_->held().pages == 0 || stock_->was_reset()) stock_.reset();
}

// Grows the largest ready lease within the claim, so that a container's grants share one context.
Result<LeaseBook::Entry*> LeaseBook::make_ready(const Claim& claim) {
    Entry* lease = nullptr;
    for (Entry& other : leases_) {
        if (!occupies(other, claim.units)) continue;
        if (other.state == LeaseState::kOpen) return why_not_free(other, claim);
        if (std::ranges::includes(claim.units, other.claim.units) &&
            (lease == nullptr || other.claim.units.size() > lease->claim.units.size())) {
            lease = &other;
        }
    }
    for (Entry& other : leases_) {
        if (&other != lease && occupies(other, claim.units)) drain(other);
    }
    if (is_short()) refill(wanted());
    if (!stock_)
        return fail(EAGAIN, "the agent has not opened the device")
            .with_fix("see verbsharectl doctor");

    const bool pages_may_return = std::ranges::any_of(leases_, [](const Entry& other) {
        return other.state == LeaseState::kDraining && other.has_ended;
    });
    if (lease == nullptr) {
        if (auto allowed = check_lingering(claim); !allowed) return allowed.error();
        lease = &leases_.emplace_back();
        lease->id = new_lease_id();
        enter(*lease, LeaseState::kReady);
    }
    lease->claim = claim;
    auto filled = fill(lease->contents, nic_, *stock_, quota_for(claim.units));
    if (filled) return lease;
    drain(*lease);
    if (filled.code() == ENOSPC && pages_may_return) {
        return fail(EAGAIN, "a process still maps the pages of an earlier lease")
            .with_fix(
                "end it (see the "
                "draining lease in verbsharectl status)");
    }
    return filled.error();
}

// A container that keeps its closed leases alive must not also take the pages of other units.
Result<> LeaseBook::check_lingering(const Claim& claim) const {
    const auto alive = std::ranges::count_if(leases_, [&](const Entry& old) {
        return old.state == LeaseState::kDraining && old.claim.grants == claim.grants &&
               old.has_ended && !old.has_ended();
    });
    if (alive == 0 || (alive < kMaxLingering && !is_short())) return {};
    return fail(EAGAIN, "this container keeps ", alive, " of its closed leases alive",
                is_short() ? ", and the device has no pages to spare" : "")
        .with_fix("close their fds and unmap their pages");
}

Result<> LeaseBook::publish(Entry& lease) {
    const Contents& contents = lease.contents;
    // This is also the last check that the device was not reset while the lease was waiting.
    auto witness = contents.context->witness();
    if (!witness) return witness.error();
    auto table = wire::create_table({.lease_id = lease.id,
                                     .pd_handle = contents.pd.handle,
                                     .pd_number = contents.pd.number,
                                     .td_units = count_of(lease.claim.units, pb::UNIT_KIND_TD),
                                     .numa_node = label_.numa_node,
                                     .shared_page = contents.shared_page.value_or(wire::Page{}),
                                     .address = terminated<64>(label_.address),
                                     .name = terminated<64>(label_.name),
                                     .node = terminated<32>(label_.node)},
                                    contents.pages, contents.vars);
    if (!table) return table.error();
    lease.has_ended = std::move(*witness);
    lease.table = std::make_shared<Fd>(std::move(*table));
    enter(lease, LeaseState::kOpen);
    return {};
}

// The container's own live lease, or null.
Result<LeaseBook::Entry*> LeaseBook::find_open(const Claim& claim) {
    const auto lease = std::ranges::find_if(leases_, [&](const Entry& entry) {
        return entry.state == LeaseState::kOpen && entry.contents.context &&
               entry.claim.grants == claim.grants;
    });
    if (lease == leases_.end()) return nullptr;
    auto has_pd = has_its_pd(lease->contents);
    if (!has_pd) {
        leases_.erase(lease);
        return nullptr;
    }
    if (!*has_pd) {
        return fail(EBUSY, "a process of this container destroyed the lease's PD")
            .with_fix(
                "end every "
                "process that has the lease open, and the next open gets a fresh one");
    }
    return &*lease;
}

Error LeaseBook::why_not_free(const Entry& lease, const Claim& claim) const {
    if (lease.claim.grants == claim.grants) {
        return fail(EAGAIN,
                    "the agent restarted, and no process of this container has handed the "
                    "lease back")
            .with_fix("end those that have it open, or restart the container");
    }
    if (std::ranges::find_first_of(lease.claim.grants, claim.grants) != lease.claim.grants.end()) {
        return fail(EBUSY, "the lease is open with another set of grants")
            .with_fix(
                "every process of a "
                "container must see the same grant directories");
    }
    return fail(EAGAIN, "another container still holds these units on ", label_.address)
        .with_fix("it must end first (see verbsharectl status)");
}

}  // namespace verbshare
