#include "uverbs/sweeper.h"

#include <sys/mman.h>

#include <cstdlib>

#include "base/thread_time.h"

namespace verbshare::uverbs {
namespace {

using wire::kSweepersSlot;
using wire::Owners;
using wire::Ownership;
using State = Ownership::State;

static_assert(kObjectTypes <= wire::kMaxObjectTypes);

constexpr int64_t kVainNsBeforePause = 10'000'000;
constexpr uint32_t kSlotsPerStep = 16;
constexpr uint32_t kRecordsPerStep = 512;
// Only a holder that writes garbage in a loop can make more fail.
constexpr int kMostExchanges = 1000;

// Reading a hole of the file through a mapping would fill it, at the reader's expense. So whatever
// may be large is copied, and the mapping serves only to change what was found there.
template <typename T>
T copy_at(int file, size_t offset) {
    T copy{};
    return pread(file, &copy, sizeof copy, offset) > 0 ? copy : T{};
}

bool is_destroyable(uint8_t type) {
    return type < kObjectTypes && Object{type} != Object::kUar && Object{type} != Object::kVar;
}

// These go in a pass of their own, so that traffic stops before its memory goes.
bool uses_others(Object type) {
    return type == Object::kFlow || type == Object::kQp || type == Object::kDevx;
}

}  // namespace

Sweeper::Next Sweeper::step() {
    const int64_t began = thread_cpu_ns();
    step_destroyed_ = false;
    Next next = Next::kNow;
    switch (sweep_.phase) {
        case Phase::kFind:
            next = find_ended();
            break;
        case Phase::kFindCallers:
            next = find_callers();
            break;
        case Phase::kSettle:
            next = settle_suspects();
            break;
        case Phase::kDestroy:
            next = destroy_next();
            break;
        case Phase::kRelease:
            next = release_next();
            break;
    }
    if (!step_destroyed_) vain_ns_ += thread_cpu_ns() - began;
    if (next == Next::kNow && vain_ns_ < kVainNsBeforePause) return next;
    vain_ns_ = 0;
    return next == Next::kNow ? Next::kLater : next;
}

// It looks without the turn until it finds one, and then starts again: only the turn keeps a slot
// from being swept and taken anew.
Sweeper::Next Sweeper::find_ended() {
    const uint32_t first = sweep_.cursor;
    const uint32_t used = slots_used();
    const auto generations = copy_at<std::array<uint32_t, kSlotsPerStep>>(
        file_, offsetof(Owners, generations) + first * sizeof(uint32_t));
    while (sweep_.cursor < std::min(used, first + kSlotsPerStep)) {
        const uint32_t slot = sweep_.cursor++;
        const bool is_ours = slot == kSweepersSlot && sweep_.turn;
        const bool is_taken = wire::is_taken(generations[slot - first]);
        if (!is_ours && (!is_taken || wire::is_slot_locked(file_, slot))) continue;
        if (!sweep_.turn) return take_turn() ? Next::kNow : finish(Next::kLater);
        sweep_.ended[slot] = true;
        mark_suspects(slot);
        return Next::kNow;
    }
    if (sweep_.cursor < used) return Next::kNow;
    if (!sweep_.turn) return finish(Next::kNothing);
    sweep_.phase = Phase::kFindCallers;
    sweep_.cursor = kSweepersSlot + 1;
    return Next::kNow;
}

// A dying process lets go of its slots one by one. If its context's has gone, its calls have ended
// too, and an orphan of theirs may be using that context's objects.
Sweeper::Next Sweeper::find_callers() {
    for (const uint32_t used = slots_used(); sweep_.cursor < used;) {
        const uint32_t slot = sweep_.cursor++;
        if (sweep_.ended[slot] || !wire::is_taken(sweep_.turn->generations[slot])) continue;
        const uint16_t context = sweep_.turn->contexts[slot];
        if (context == 0 || !has_ended(context)) continue;
        sweep_.ended[slot] = true;
        mark_suspects(slot);
        return Next::kNow;
    }
    sweep_.phase = Phase::kSettle;
    return Next::kNow;
}

bool Sweeper::take_turn() {
    const auto description = wire::reopen_owners(file_);
    if (!description || !wire::lock_slot(description->get(), kSweepersSlot)) return false;
    auto owners = wire::map_owners(description->get());
    if (!owners || madvise(owners->get(), sizeof(Owners), MADV_DONTFORK) != 0) return false;
    sweep_.turn = std::move(*owners);
    sweep_.turn->generations[kSweepersSlot] |= 1;
    sweep_.cursor = 0;
    return true;
}

// The slot's calls are forgotten last, so that a sweep that dies here is done again in full.
void Sweeper::mark_suspects(uint32_t slot) {
    const CallsByType calls = calls_of(slot);
    Types types;
    for (uint8_t type = 0; type < kObjectTypes; ++type) {
        types[type] = is_destroyable(type) && calls[type].count() != 0;
        // A mark on a handle that was freed meanwhile would pass to its next object. So only a
        // handle that the kernel lists after it was marked becomes a suspect.
        for (int listing = 0; types[type] && listing < 2; ++listing) {
            for_each_listed(type, [&](std::atomic<Ownership>& record) {
                Ownership seen = record;
                if (seen.state == State::kNone) {
                    record.compare_exchange_strong(seen,
                                                   seen.then(State::kEnding, type, kSweepersSlot));
                } else if (seen.state == State::kEnding && has_ended(seen.slot)) {
                    record.compare_exchange_strong(seen,
                                                   seen.then(State::kSuspect, type, kSweepersSlot));
                }
            });
        }
    }
    if (types.any()) start_epoch(types);
    for (uint8_t type = 0; type < wire::kMaxObjectTypes; ++type) {
        if (calls[type].count() == 0) continue;
        if (types[type]) sweep_.turn->cut_short[type] += calls[type].count();
        sweep_.turn->calls[slot][type] = wire::Calls{};
    }
}

void Sweeper::start_epoch(Types types) {
    int tries = 0;
    for (uint32_t slot = 0, used = slots_used(); slot < used; ++slot) {
        const CallsByType calls = calls_of(slot);
        for (uint8_t type = 0; type < kObjectTypes; ++type) {
            if (!types[type] || calls[type].count() == 0) continue;
            wire::Calls seen = calls[type];
            while (!sweep_.turn->calls[slot][type].compare_exchange_strong(
                seen, {0, static_cast<uint16_t>(seen.count()), seen.epoch + 1})) {
                if (++tries < kMostExchanges) continue;
                sweep_.turn->unrecorded_holder = 1;
                return;
            }
        }
    }
}

Sweeper::Next Sweeper::settle_suspects() {
    Types unsettled;
    for (uint8_t type = 0; type < kObjectTypes; ++type) {
        unsettled[type] = is_destroyable(type) && sweep_.turn->cut_short[type] != 0;
    }
    Types awaited;
    for (uint32_t slot = 0, used = unsettled.any() ? slots_used() : 0; slot < used; ++slot) {
        const CallsByType calls = calls_of(slot);
        for (uint8_t type = 0; type < kObjectTypes; ++type) {
            if (unsettled[type] && calls[type].earlier != 0) awaited[type] = true;
        }
    }
    for (uint8_t type = 0; type < kObjectTypes; ++type) {
        if (unsettled[type] && !awaited[type]) settle(type);
    }
    sweep_.has_suspects = awaited.any();
    begin_pass(Phase::kDestroy);
    return Next::kNow;
}

// A call leaves one orphan at most. If there are more, something makes objects without records, and
// any of them may be in use.
void Sweeper::settle(uint8_t type) {
    const auto is_suspect = [type](Ownership record) {
        return record.state == State::kSuspect && record.type == type;
    };
    uint32_t suspects = 0;
    for_each_listed(type, [&](const auto& record) { suspects += is_suspect(record) ? 1 : 0; });
    const bool are_orphans =
        suspects <= sweep_.turn->cut_short[type] && sweep_.turn->unrecorded_holder == 0;
    for_each_listed(type, [&](std::atomic<Ownership>& record) {
        Ownership seen = record;
        if (!is_suspect(seen)) return;
        record.compare_exchange_strong(seen, seen.then(are_orphans ? State::kOwned : State::kNone));
    });
    sweep_.turn->cut_short[type] = 0;
}

// Like the kernel, it tries everything again for as long as that helps: nobody knows which DEVX
// object uses which.
Sweeper::Next Sweeper::destroy_next() {
    if (sweep_.cursor != 0) {
        scan_records([&](uint32_t handle, Ownership record) {
            if (!is_doomed(handle, record)) return true;
            destroy_object(handle, record);
            return false;
        });
    } else if (sweep_.pass == 1 ||
               (sweep_.refusing.any() && (sweep_.pass == 2 || sweep_.pass_destroyed))) {
        begin_pass(Phase::kDestroy);
    } else {
        // A suspect may be what they wait for.
        if (sweep_.has_suspects) {
            sweep_.refusing[kSweepersSlot] = true;
            sweep_.ended &= ~sweep_.refusing;
        }
        begin_pass(Phase::kRelease);
    }
    return Next::kNow;
}

bool Sweeper::is_doomed(uint32_t handle, Ownership record) const {
    const Object type{record.type};
    if (record.state != State::kOwned || !is_destroyable(record.type) || handle == lease_pd_) {
        return false;
    }
    if (sweep_.pass == 1) return uses_others(type);
    if (type != Object::kMr || record.slot == kSweepersSlot) return true;
    // On a PD that is shared, other processes' QPs may use an MR by its key alone.
    const auto pd =
        copy_at<Ownership>(file_, offsetof(Owners, objects) + record.pd * sizeof(Ownership));
    return record.pd != lease_pd_ && pd.state != State::kKept;
}

// The record is changed first, because the handle may be another object's before the call returns.
void Sweeper::destroy_object(uint32_t handle, Ownership record) {
    std::atomic<Ownership>& shared = sweep_.turn->objects[handle];
    std::atomic<wire::Calls>& calls = sweep_.turn->calls[kSweepersSlot][record.type];
    Ownership ending = record.then(State::kEnding, record.type, kSweepersSlot);
    calls = wire::Calls{.recent = 1};
    if (shared.compare_exchange_strong(record, ending)) {
        if (Object{record.type} == Object::kQp) leave_groups(handle);
        const int code = destroy(context_, Object{record.type}, handle).code();
        const bool is_gone = code == 0 || code == ENOENT;
        shared.compare_exchange_strong(
            ending, ending.then(is_gone ? State::kNone : State::kOwned, record.type, record.slot));
        if (!is_gone) sweep_.refusing[record.slot] = true;
        if (code == 0) {
            step_destroyed_ = sweep_.pass_destroyed = true;
            ++sweep_.turn->swept;
        }
    }
    calls = wire::Calls{};
}

void Sweeper::leave_groups(uint32_t qp_handle) {
    const uint32_t used = std::min(sweep_.turn->memberships_used.load(), wire::kMaxMemberships);
    for (wire::Membership& member : std::span(sweep_.turn->memberships).first(used)) {
        if (member.slot == 0 || member.qp_handle != qp_handle) continue;
        static_cast<void>(detach_multicast(context_, qp_handle, member.gid, member.lid));
    }
}

void Sweeper::begin_pass(Phase phase) {
    sweep_.phase = phase;
    sweep_.cursor = std::min(sweep_.turn->handles_used.load(), wire::kMaxRecordedHandles);
    ++sweep_.pass;
    sweep_.pass_destroyed = false;
    sweep_.refusing.reset();
}

// What the ended slots still own is in use by a kept object. Their pages may now be lent again.
Sweeper::Next Sweeper::release_next() {
    if (sweep_.cursor != 0) {
        scan_records([&](uint32_t handle, Ownership record) {
            const bool stays = record.state == State::kOwned;
            sweep_.turn->objects[handle].compare_exchange_strong(
                record, record.then(stays ? State::kKept : State::kNone));
            return true;
        });
        return Next::kNow;
    }
    const uint32_t used = std::min(sweep_.turn->memberships_used.load(), wire::kMaxMemberships);
    for (wire::Membership& member : std::span(sweep_.turn->memberships).first(used)) {
        if (const uint16_t slot = member.slot; slot != 0 && has_ended(slot)) member.slot = 0;
    }
    for (uint32_t slot = slots_used(); slot-- > 0;) {
        if (sweep_.ended[slot]) ++sweep_.turn->generations[slot];
    }
    return finish(sweep_.has_suspects ? Next::kLater : Next::kNothing);
}

Sweeper::Next Sweeper::finish(Next next) {
    sweep_ = {};
    return next;
}

// The kernel lists the newest 16,383 of a type, and a create's orphan is among those.
template <typename Visit>
void Sweeper::for_each_listed(uint8_t type, Visit visit) {
    const std::unique_ptr<uint32_t, decltype(&free)> buffer(
        static_cast<uint32_t*>(calloc(kMaxListedHandles, sizeof(uint32_t))), free);
    if (!buffer) return;
    const auto handles = list_handles(context_, Object{type}, {buffer.get(), kMaxListedHandles});
    if (!handles) return;
    for (const uint32_t handle : *handles) {
        if (handle >= wire::kMaxRecordedHandles || handle == lease_pd_) continue;
        wire::raise_past(sweep_.turn->handles_used, handle);
        visit(sweep_.turn->objects[handle]);
    }
}

// Visits the next few records of ended slots, from high handles to low, until `visit` says false.
template <typename Visit>
void Sweeper::scan_records(Visit visit) {
    const uint32_t first = sweep_.cursor - std::min(sweep_.cursor, kRecordsPerStep);
    const auto records = copy_at<std::array<Ownership, kRecordsPerStep>>(
        file_, offsetof(Owners, objects) + first * sizeof(Ownership));
    while (sweep_.cursor > first) {
        const uint32_t handle = --sweep_.cursor;
        const Ownership record = records[handle - first];
        if (record.state == State::kNone || record.state == State::kKept) continue;
        if (has_ended(record.slot) && !visit(handle, record)) return;
    }
}

uint32_t Sweeper::slots_used() const {
    return std::min(copy_at<uint32_t>(file_, offsetof(Owners, slots_used)), wire::kMaxSlots);
}

Sweeper::CallsByType Sweeper::calls_of(uint32_t slot) const {
    return copy_at<CallsByType>(file_, offsetof(Owners, calls) + slot * sizeof(CallsByType));
}

}  // namespace verbshare::uverbs
