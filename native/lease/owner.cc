#include "native/lease/owner.h"

#include <poll.h>
#include <sys/mman.h>

#include <cstring>

#include "native/lease/clock.h"
#include "uverbs/sweeper.h"

namespace verbshare::lease {
namespace {

using uverbs::Effect;
using wire::Ownership;

constexpr int64_t kSweepPatienceMs = 2000;

// Null for a handle past the limit, whose object is left to the lease's end.
std::atomic<Ownership>* record_of(const HeldDevice& device, uint32_t handle) {
    if (!device.owners || handle >= wire::kMaxRecordedHandles) return nullptr;
    return &device.owners->objects[handle];
}

bool is_owned_as(Ownership record, uverbs::Object type) {
    return record.state == Ownership::State::kOwned && uverbs::Object{record.type} == type;
}

bool names_group(const wire::Membership& member, const ib_uverbs_attach_mcast& group) {
    return member.qp_handle == group.qp_handle && member.lid == group.mlid &&
           std::ranges::equal(member.gid, group.gid);
}

// Counts a call for as long as its object may be without a record.
class CallInFlight {
public:
    explicit CallInFlight(std::atomic<wire::Calls>& calls) : calls_(calls) {
        epoch_ = change([](wire::Calls& next) { ++next.recent; }).epoch;
    }
    CallInFlight(const CallInFlight&) = delete;
    ~CallInFlight() {
        change(
            [this](wire::Calls& next) { --(next.epoch == epoch_ ? next.recent : next.earlier); });
    }

private:
    template <typename Edit>
    wire::Calls change(Edit edit) {
        wire::Calls seen = calls_;
        wire::Calls next;
        do {
            next = seen;
            edit(next);
        } while (!calls_.compare_exchange_weak(seen, next));
        return next;
    }

    std::atomic<wire::Calls>& calls_;
    uint32_t epoch_;
};

}  // namespace

Owner::Owner(const Holding& holding, const HeldDevice& device, Opening opening)
    : holding_(holding), device_(device), opening_(opening) {
    if (device.owners) context_ = take_slot(0);
}

Owner::~Owner() {
    const int errno_before = errno;
    leave_caller_to_parent();
    caller_ = {};
    context_ = {};
    sweep(holding_, device_);
    errno = errno_before;
}

// A fork under this would give the child the description, and so the lock. The ProcessLock keeps
// forks out.
Owner::Slot Owner::take_slot(uint16_t context) const {
    wire::Owners& owners = *device_.owners;
    const auto description = wire::reopen_owners(device_.owners_file.get());
    auto lock = description ? wire::map_owners(description->get(), 1) : description.error();
    if (!lock || (context != 0 && madvise(lock->get(), 1, MADV_DONTFORK) != 0)) return {};
    for (uint16_t number = wire::kSweepersSlot + 1; number < wire::kMaxSlots; ++number) {
        const uint32_t generation = owners.generations[number];
        if (wire::is_taken(generation) || !wire::lock_slot(description->get(), number)) continue;
        if (owners.generations[number] == generation) {
            wire::raise_past(owners.slots_used, number);
            owners.contexts[number] = context;
            owners.generations[number] = generation + 1;
            return {number, std::move(*lock)};
        }
        wire::unlock_slot(description->get(), number);  // another has come and gone meanwhile
    }
    return {};
}

// A child does not have that mapping, and may have another at its address.
void Owner::leave_caller_to_parent() {
    if (!callers_origin_.inherited()) return;
    static_cast<void>(caller_.lock.release());
    callers_origin_ = Origin();
}

bool Owner::join() {
    if (!device_.owners) return false;
    leave_caller_to_parent();
    if (!caller_.lock && context_.lock && holding_.intact()) caller_ = take_slot(context_.number);
    if (!caller_.lock) device_.owners->unrecorded_holder = 1;
    return caller_.lock != nullptr;
}

int Owner::send(int fd, ib_uverbs_ioctl_hdr& command, const Effect& effect, IoctlCall forward) {
    using enum Ownership::State;
    const auto run = [&] { return forward(fd, RDMA_VERBS_IOCTL, &command); };
    const auto type = static_cast<uint8_t>(effect.type);
    switch (effect.kind) {
        case Effect::Kind::kCreate: {
            const CallInFlight call(device_.owners->calls[caller_.number][type]);
            const int result = run();
            if (auto* record = result == 0 ? record_of(device_, effect.handle()) : nullptr) {
                const bool kept = effect.is_memory && opening_ == Opening::kImported;
                wire::raise_past(device_.owners->handles_used, effect.handle());
                Ownership made = record->load().then(kept ? kKept : kOwned, type, context_.number);
                made.pd = effect.pd_handle;
                *record = made;
            }
            return result;
        }
        case Effect::Kind::kDestroy: {
            auto* record = record_of(device_, effect.handle());
            if (record == nullptr) return run();
            // The record is changed first: the handle may be another's before the call returns.
            const CallInFlight call(device_.owners->calls[caller_.number][type]);
            Ownership before = *record;
            Ownership ending;
            do {
                if (before.state == kNone || before.type != type) return run();
                ending = before.then(kEnding, type, caller_.number);
            } while (!record->compare_exchange_weak(before, ending));
            const int result = run();
            record->compare_exchange_strong(
                ending, ending.then(result == 0 ? kNone : before.state, type, before.slot));
            return result;
        }
        case Effect::Kind::kImport:
            keep_object(device_, effect.type, effect.handle());
            return run();
        case Effect::Kind::kAttach:
            join_group(effect);
            return run();
        case Effect::Kind::kDetach: {
            const int result = run();
            if (result == 0) leave_group(effect);
            return result;
        }
        case Effect::Kind::kNone:
            break;
    }
    return run();
}

// Before the command: a group that the QP never joined costs the sweep only a refusal.
void Owner::join_group(const Effect& effect) {
    const ib_uverbs_attach_mcast& group = effect.group();
    auto& memberships = device_.owners->memberships;
    const auto is_known = [&](const wire::Membership& member) {
        return member.slot == context_.number && names_group(member, group);
    };
    if (std::ranges::any_of(memberships, is_known)) return;
    for (wire::Membership& member : memberships) {
        uint16_t unused = 0;
        if (!member.slot.compare_exchange_strong(unused, context_.number)) continue;
        wire::raise_past(device_.owners->memberships_used, &member - memberships.data());
        member.qp_handle = group.qp_handle;
        member.lid = group.mlid;
        std::ranges::copy(group.gid, member.gid.begin());
        return;
    }
}

void Owner::leave_group(const Effect& effect) {
    const ib_uverbs_attach_mcast group = effect.group();
    for (wire::Membership& member : device_.owners->memberships) {
        if (member.slot != context_.number || !names_group(member, group)) continue;
        member.qp_handle = UINT32_MAX;
        member.slot = 0;
    }
}

bool Owner::owns(uverbs::Object type, uint32_t handle) const {
    const auto* shared = context_.lock ? record_of(device_, handle) : nullptr;
    const Ownership record = shared != nullptr ? shared->load() : Ownership();
    return is_owned_as(record, type) && record.slot == context_.number;
}

wire::PageUser Owner::page_user() const {
    if (!context_.lock) return {};
    return {context_.number, device_.owners->generations[context_.number]};
}

void keep_object(const HeldDevice& device, uverbs::Object type, uint32_t handle) {
    auto* record = record_of(device, handle);
    if (record == nullptr) return;
    Ownership seen = *record;
    while (is_owned_as(seen, type) &&
           !record->compare_exchange_weak(seen, seen.then(Ownership::State::kKept))) {
    }
}

void sweep(const Holding& holding, const HeldDevice& device) {
    using Next = uverbs::Sweeper::Next;
    if (!device.owners || device.owners->slots_used == 0) return;
    if (!(ProcessLock(), holding.intact())) return;
    const Uncancellable uncancellable;
    uverbs::Sweeper sweeper(device.uverbs.get(), device.owners_file.get(),
                            device.header().pd_handle);
    uint32_t swept = device.owners->swept;
    int64_t deadline = now_ms() + kSweepPatienceMs;
    while (true) {
        const Next next = (Unforkable(), sweeper.step());
        if (next == Next::kNothing) return;
        if (const uint32_t swept_now = device.owners->swept; swept_now != swept) {
            swept = swept_now;
            deadline = now_ms() + kSweepPatienceMs;
        }
        if (next == Next::kNow) continue;
        if (now_ms() >= deadline) return;
        poll(nullptr, 0, 1);
    }
}

}  // namespace verbshare::lease
