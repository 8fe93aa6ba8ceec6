#include "agent/leases/lease_book.h"

#include <algorithm>
#include <map>

#include "agent/grants/holds.h"
#include "agent/leases/page_change.h"
#include "wire/byte_locks.h"

namespace verbshare {
namespace {

using namespace std::chrono_literals;

// How long the kernel may take to free the pages of a context whose holders have all ended.
constexpr Clock::duration kTeardown = 5s;
// How much of an earlier lease's drain a request does by itself. That is all of a small one.
constexpr int kDrainStepsPerRequest = 64;
// With the preload no launcher holds a lease, and a script's commands would each wait for a new
// one.
constexpr Clock::duration kWaitForNextProcess = 1s;

// Whether the lease of these grants is kept ready between their container's processes.
bool stays_ready(const Grants& grants) {
    const auto has_ended = [](const GrantPtr& grant) { return grant->over || grant->idle; };
    return std::ranges::any_of(grants, &Grant::preload) && std::ranges::none_of(grants, has_ended);
}

template <size_t Size>
std::array<char, Size> terminated(const std::string& text) {
    std::array<char, Size> bytes{};
    text.copy(bytes.data(), Size - 1);
    return bytes;
}

}  // namespace

void LeaseBook::Entry::enter(LeaseState next) {
    state = next;
    since = Clock::now();
    audit = {};
    waits_until.reset();
    schedule_audit();
}

void LeaseBook::recover(const Grants& grants) {
    unrecovered_.insert(unrecovered_.end(), grants.begin(), grants.end());
    std::ignore = finish_recovery();
}

Result<> LeaseBook::finish_recovery() {
    std::map<uint64_t, Grants> held;
    for (const GrantPtr& grant : request_on(address(), unrecovered_).grants) {
        const auto ids = held_leases(*grant, address());
        if (!ids) return ids.error().with_fix("check the node's security policy");
        for (const uint64_t id : *ids) {
            held[id].push_back(grant);
        }
    }
    unrecovered_.clear();
    for (const GrantPtr& grant : held[kResetLeaseId]) {
        note_reset({.id = kResetLeaseId, .request = request_on(address(), {grant})});
    }
    held.erase(kResetLeaseId);
    for (auto& [id, holders_grants] : held) {
        // One of a container's grants may have been readable only later than the others.
        const auto known = std::ranges::find_if(leases_, [id = id](const Entry& entry) {
            return entry.id == id && entry.state == LeaseState::kOpen;
        });
        if (known != leases_.end() && known->contents.context) continue;  // it was inherited
        Entry& lease = known != leases_.end() ? *known : leases_.emplace_back();
        lease.id = id;
        std::ranges::copy(lease.request.grants, std::back_inserter(holders_grants));
        lease.request = request_on(address(), holders_grants);
        lease.enter(LeaseState::kOpen);
        lease.audit.findings = {kAwaitingHandBack};
    }
    return {};
}

const Stock* LeaseBook::keep_stock() {
    if (stock_ && stock_->was_reset()) forget_all();
    return stock_ ? &*stock_ : nullptr;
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
    for (const Entry& lease : leases_) {
        if (lease.state == LeaseState::kOpen) note_reset(lease);
    }
    shortage_.reset();
    leases_.clear();
    unrecovered_.clear();
    stock_.reset();
}

void LeaseBook::reserve(Reservation reservation) {
    reservation_ = std::move(reservation);
    refill(wanted());
}

Outcome LeaseBook::drain_abandoned(const UnitSet& units, const Grants& opener) {
    if (auto recovered = finish_recovery(); !recovered) return recovered.error();
    int steps = 0;
    for (auto next = leases_.begin(); next != leases_.end();) {
        Entry& lease = *next++;
        if (!lease.occupies(units) || !is_abandoned(lease)) continue;
        if (lease.request.grants == opener && waits_for_next_process(lease)) continue;
        if (lease.state == LeaseState::kReady) {
            drop_ready(lease);
            continue;
        }
        drain(lease, [&steps] { return ++steps >= kDrainStepsPerRequest; });
        if (lease.has_units())
            return MustWait{.why = fail(EBUSY, "an earlier lease is still draining"),
                            .for_agent = true};
    }
    return Done{};
}

bool LeaseBook::covers(const LeaseRequest& request) const {
    return std::ranges::any_of(leases_, [&](const Entry& lease) {
        return lease.has_units() && std::ranges::includes(lease.request.grants, request.grants);
    });
}

// Grows the largest ready lease within the request, so that a container's grants share one context.
Outcome LeaseBook::make_ready(const LeaseRequest& request) {
    Entry* lease = nullptr;
    std::vector<Entry*> in_the_way;
    for (Entry& other : leases_) {
        if (!other.occupies(request.units)) continue;
        if (other.state != LeaseState::kReady) return why_not_free(other, request);
        in_the_way.push_back(&other);
        if (std::ranges::includes(request.units, other.request.units) &&
            (lease == nullptr || other.request.units.size() > lease->request.units.size())) {
            lease = &other;
        }
    }
    for (Entry* other : in_the_way) {
        if (other != lease) drop_ready(*other);
    }
    if (is_short()) refill(wanted());
    if (!stock_) {
        return MustWait{
            fail(EBUSY, "the agent has not opened the device").with_fix("see verbsharectl doctor")};
    }

    if (lease == nullptr) {
        if (Outcome allowed = check_lingering(request); !is_done(allowed)) return allowed;
        lease = &leases_.emplace_back();
        lease->id = new_lease_id();
        lease->enter(LeaseState::kReady);
    }
    lease->request = request;
    const auto filled = fill(lease->contents, nic_, *stock_, quota_for(request.units));
    if (filled) return Done{};
    drop_ready(*lease);
    const Error error = explain_failure(filled.error());
    const bool pages_may_return = std::ranges::any_of(
        leases_, [](const Entry& other) { return other.state > LeaseState::kOpen; });
    if (filled.code() != ENOSPC || !pages_may_return) return error;
    return MustWait{.why = error.with_code(EBUSY), .for_pages = true};
}

// A container that keeps its closed leases alive must not also take the pages of other units.
Outcome LeaseBook::check_lingering(const LeaseRequest& request) const {
    const auto alive = std::ranges::count_if(leases_, [&](const Entry& old) {
        return old.state == LeaseState::kLingering && old.request.grants == request.grants &&
               !old.has_ended();
    });
    if (alive == 0 || (alive < kMaxLingering && !is_short())) return Done{};
    return MustWait{fail(EBUSY, "this container keeps ", alive, " of its closed leases alive",
                         is_short() ? ", and the device has no pages to spare" : "")
                        .with_fix("close their fds and unmap their pages")};
}

Outcome LeaseBook::why_not_free(const Entry& lease, const LeaseRequest& request) const {
    const Grants& theirs = lease.request.grants;
    if (theirs == request.grants) {
        return MustWait{
            fail(EBUSY,
                 "the agent restarted, and no process of this container has handed the lease back")
                .with_fix("end those that have it open, or restart the container")};
    }
    if (std::ranges::find_first_of(theirs, request.grants) != theirs.end()) {
        return fail(EBUSY, "the lease is open with another set of grants")
            .with_fix("every process of a container must see the same grant directories");
    }
    return MustWait{fail(EBUSY, "another container still holds these units on ", address())
                        .with_fix("it must end first (see verbsharectl status)")};
}

Result<OpenedLease> LeaseBook::hand_out(const LeaseRequest& request) {
    Entry& lease = *std::ranges::find_if(
        leases_, [&](const Entry& entry) { return entry.occupies(request.units); });
    const Contents& contents = lease.contents;
    // This is also the last check that the device was not reset while the lease was waiting.
    auto witness = contents.context->witness();
    auto table =
        !witness ? witness.error()
                 : wire::create_table({.lease_id = lease.id,
                                       .pd_handle = contents.pd.handle,
                                       .pd_number = contents.pd.number,
                                       .td_units = count_of(request.units, pb::UNIT_KIND_TD),
                                       .numa_node = label_.numa_node,
                                       .shared_page = contents.shared_page.value_or(wire::Page{}),
                                       .address = terminated<64>(label_.address),
                                       .name = terminated<64>(label_.name),
                                       .node = terminated<32>(label_.node)},
                                      contents.pages, contents.vars);
    if (table && !blueflame_ && !contents.pages.empty()) {
        if (auto fixed = lease.owners.fix_as_non_cached(contents.pages.size()); !fixed)
            table = fixed.error();
    }
    if (!table) {
        drop_ready(lease);
        return table.error();
    }
    lease.has_ended = std::move(*witness);
    lease.table = std::make_shared<Fd>(std::move(*table));
    lease.enter(LeaseState::kOpen);
    return OpenedLease{lease.id, contents.context, lease.table};
}

std::list<LeaseBook::Entry>::iterator LeaseBook::open_lease_of(const LeaseRequest& request) {
    return std::ranges::find_if(leases_, [&](const Entry& lease) {
        return lease.state == LeaseState::kOpen && lease.contents.context &&
               lease.request.grants == request.grants;
    });
}

Result<std::optional<OpenedLease>> LeaseBook::find_open(const LeaseRequest& request) {
    const auto lease = open_lease_of(request);
    if (lease == leases_.end()) return std::nullopt;
    const auto has_pd = has_its_pd(lease->contents);
    if (has_pd.code() == EIO) {
        note_reset(*lease);
        leases_.erase(lease);
        return std::nullopt;
    }
    if (!has_pd) return has_pd.error();
    if (!*has_pd) {
        return fail(EBUSY, "a process of this container destroyed the lease's PD")
            .with_fix(
                "end every process that has the lease open, and the next open gets a fresh one");
    }
    lease->waits_until.reset();
    return OpenedLease{lease->id, lease->contents.context, lease->table};
}

Result<> LeaseBook::take_back(const LeaseRequest& request, uint64_t id, Contents contents,
                              int table_fd) {
    if (auto recovered = finish_recovery(); !recovered) return recovered;
    const auto lease = std::ranges::find_if(leases_, [&](const Entry& entry) {
        return entry.state == LeaseState::kOpen && entry.id == id &&
               entry.request.grants == request.grants;
    });
    if (lease == leases_.end())
        return fail(ESTALE, "these grants do not hold that lease").with_fix("open it anew");
    const auto has_pd = has_its_pd(contents);
    if (!has_pd) return has_pd.error();
    if (!*has_pd) return fail(EINVAL, "that context does not have the lease's PD");
    if (lease->contents.context) return {};  // a sibling was first

    auto witness = contents.context->witness();
    if (!witness) return witness.error();
    // A description of its own, because the pod's could carry locks that must end with the pod.
    auto own_table = wire::reopen(table_fd, O_RDONLY | O_NONBLOCK);
    if (!own_table) return own_table.error();
    lease->contents = std::move(contents);
    lease->table = std::make_shared<Fd>(std::move(*own_table));
    lease->has_ended = std::move(*witness);
    lease->audit = {};
    return {};
}

LeaseOwners& LeaseBook::owners_of(const LeaseRequest& request) {
    return open_lease_of(request)->owners;
}

Outcome LeaseBook::change_page(const LeaseRequest& request, uint32_t index) {
    const auto lease = open_lease_of(request);
    // After EAGAIN the library asks again, for as long as its timeout lasts.
    if (lease == leases_.end() || !lease->owners.file()) {
        return fail(EAGAIN, "no process of this container has handed its lease to this agent")
            .with_fix("restart the container");
    }
    if (!blueflame_) return fail(EOPNOTSUPP, "the device has only non-cached pages");
    // What is missing from the stock counts against this, so no series of changes can empty it.
    const uint32_t losses = tolerable_losses(lease->contents.pages.size());
    const auto changed = verbshare::change_page(lease->contents, lease->owners.file()->get(), index,
                                                stock_ ? &*stock_ : nullptr,
                                                losses - std::min(losses, shortfall().pages));
    if (!changed) return changed.error();
    return Done{};
}

void LeaseBook::settle(const Interrupt& interrupt) {
    std::ignore = finish_recovery();
    std::erase_if(reset_leases_, [this](const Lease& lease) { return !is_still_held(lease); });
    bool interrupted = false;
    std::vector<LeaseRequest> to_renew;
    for (auto next = leases_.begin(); next != leases_.end();) {
        Entry& lease = *next++;
        const bool abandoned = is_abandoned(lease);
        if (!abandoned) lease.waits_until.reset();
        if (!abandoned || waits_for_next_process(lease)) continue;
        if (lease.state == LeaseState::kReady) {
            drop_ready(lease);
            continue;
        }
        // One that was never handed back has nothing to empty, and so no reason to keep its units.
        (interrupted && lease.contents.context) ? begin_drain(lease) : drain(lease, interrupt);
        interrupted = interrupted || lease.has_units();
        if (!lease.has_units() && stays_ready(lease.request.grants))
            to_renew.push_back(lease.request);
    }
    // Before the refill, so that no lease is forgotten while its pages are still to be fetched.
    leases_.remove_if([](const Entry& lease) { return !lease.has_units() && lease.has_ended(); });
    refill(wanted());
    if (shortage_) shortage_ = stock_ ? find_shortage(nic_) : std::nullopt;
    for (const LeaseRequest& request : to_renew) {
        make_ready(request);  // if that fails, the next open tries again and says why
    }
}

bool LeaseBook::is_abandoned(const Entry& lease) const {
    const Grants& grants = lease.request.grants;
    if (lease.state == LeaseState::kReady) {
        return std::ranges::any_of(
            grants, [](const GrantPtr& grant) { return grant->over || grant->idle; });
    }
    if (lease.state != LeaseState::kOpen) return lease.state == LeaseState::kEmptying;
    return std::ranges::none_of(
        grants, [&](const GrantPtr& grant) { return is_held(*grant, address(), lease.id); });
}

// Of an abandoned lease. The wait is short, since no sweep frees what its processes have shared.
bool LeaseBook::waits_for_next_process(Entry& lease) {
    if (lease.state != LeaseState::kOpen || !stays_ready(lease.request.grants) || !stock_ ||
        !lease.contents.context) {
        return false;
    }
    if (!lease.waits_until) lease.waits_until = Clock::now() + kWaitForNextProcess;
    const auto has_pd = has_its_pd(lease.contents);
    return Clock::now() < *lease.waits_until && has_pd && *has_pd;
}

void LeaseBook::begin_drain(Entry& lease) {
    if (lease.state == LeaseState::kEmptying) return;
    lease.missing_before = shortfall();
    lease.owners = {};
    // A lease that was never handed back has no witness. Only the stock shows when it has gone.
    if (lease.state == LeaseState::kOpen && !lease.has_ended) {
        note_reset(lease);  // if that is why it was not
        lease.has_ended = [this, deadline = Clock::now() + kTeardown] {
            return !is_short() || Clock::now() >= deadline;
        };
    }
    lease.enter(LeaseState::kEmptying);
}

void LeaseBook::drain(Entry& lease, const Interrupt& interrupt) {
    begin_drain(lease);
    const Amount goal = wanted(&lease);
    while (lease.contents.context && stock_ && !lease.emptying.done()) {
        const auto freed = lease.emptying.step(*lease.contents.context);
        // The stock takes each page at once, before a neighbour can.
        const Amount held = stock_->held();
        if (freed == uverbs::Object::kUar && held.pages < goal.pages) refill(held.plus({1, 0}));
        if (freed == uverbs::Object::kVar && held.vars < goal.vars) refill(held.plus({0, 1}));
        if (interrupt()) return;
    }
    if (lease.has_ended && lease.contents.context) {
        // The witness fires early in the context's teardown.
        lease.has_ended = [closed = nic_.discard(std::move(lease.contents.context)),
                           ended = std::move(lease.has_ended)] { return closed() && ended(); };
    }
    lease.contents = {};
    lease.table.reset();
    lease.enter(LeaseState::kLingering);
    refill(goal);
    lease.owed = shortfall().beyond(lease.missing_before);
}

// No pod has seen it, so it has no queues, and nothing keeps it alive.
void LeaseBook::drop_ready(Entry& lease) {
    drain(lease, [] { return false; });
    leases_.remove_if([gone = &lease](const Entry& entry) { return &entry == gone; });
}

void LeaseBook::refill(Amount amount) {
    if (!stock_) return;
    // What a drain has brought back so far is more than is wanted yet, and must stay.
    if (std::ranges::count(leases_, LeaseState::kEmptying, &Lease::state) > 0)
        amount = amount.plus(stock_->held().beyond(amount));
    if (stock_->adjust(amount)) return;
    // One failed command must not give the reserved pages away: the next refill tries again. If
    // there is nothing to keep, the report shows that the stock has gone, and the device is opened
    // again.
    if (stock_->held().pages == 0 || stock_->was_reset()) stock_.reset();
}

}  // namespace verbshare
