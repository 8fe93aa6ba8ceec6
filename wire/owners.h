#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "base/fd.h"
#include "base/result.h"
#include "wire/page_changes.h"
#include "wire/table.h"

// The owners file says which ibv_context made each object of a lease on one device. The kernel does
// not know: to it, the whole container is one context. The file is a sparse memfd that starts as
// zeros and cannot change its size. Holders write it (native/lease/owner.h), and a sweep reads it
// (uverbs/sweeper.h). Its layout is released.
//
// Any process of the container can write anything here. So the agent takes no value on trust, and
// never calls write or lseek on the file, since a holder could make those wait for ever.
namespace verbshare::wire {

inline constexpr uint32_t kMaxRecordedHandles = 1 << 20;
inline constexpr uint32_t kMaxObjectTypes = 32;
inline constexpr uint32_t kMaxMemberships = 1024;

// A slot stands for an ibv_context, or for one process's calls on it. It lives while a description
// of the file has the byte at its number locked. A mapping keeps that description open, so the lock
// ends when a context of the kernel's would: at the last close, exec or exit, forks included.
inline constexpr uint32_t kMaxSlots = 4096;
// Its lock is the turn to sweep. It is taken while a sweep is unfinished, and owns what was found
// to have no owner.
inline constexpr uint16_t kSweepersSlot = 0;

// What is known of one handle.
struct alignas(8) Ownership {
    enum class State : uint8_t {
        kNone,
        kOwned,    // ends with the slot
        kKept,     // lasts until it is destroyed, or the lease ends
        kEnding,   // the slot is destroying it, so the handle may be free or another's by now
        kSuspect,  // an orphan, unless a call in flight goes on to record it
    };

    State state : 3 = State::kNone;
    uint8_t type : 5 = 0;  // a uverbs::Object
    uint64_t slot : 12 = 0;
    uint64_t pd : 20 = 0;       // of an MR
    uint64_t version : 24 = 0;  // tells this from an equal record of a later object

    Ownership then(State next_state, uint8_t next_type, uint16_t next_slot) const {
        Ownership next = *this;
        next.state = next_state;
        next.type = next_type;
        next.slot = next_slot;
        ++next.version;
        return next;
    }
    Ownership then(State next_state) const { return then(next_state, type, slot); }
};

// A slot's creates and destroys of one type that are in flight. A sweep starts a new epoch, and so
// learns when all the calls before it have ended, without holding any up.
struct alignas(8) Calls {
    uint16_t recent = 0;   // begun in this epoch
    uint16_t earlier = 0;  // begun before it
    uint32_t epoch = 0;

    uint32_t count() const { return recent + earlier; }
};
static_assert(sizeof(Ownership) == 8 && std::atomic<Ownership>::is_always_lock_free);
static_assert(std::atomic<Calls>::is_always_lock_free);

// A QP in a multicast group. The kernel refuses to destroy it, and does not say which group.
struct Membership {
    std::atomic<uint16_t> slot;  // 0 if unused
    uint16_t lid;
    uint32_t qp_handle;
    std::array<uint8_t, 16> gid;
};

// The context that may have queues on a page, for as long as its slot has this generation.
struct alignas(8) PageUser {
    uint32_t slot = 0;
    uint32_t generation = 0;
};

struct Owners {
    // Not 0 once some holder keeps no records. An object without one is then no longer an orphan.
    std::atomic<uint32_t> unrecorded_holder;
    // One past the highest that was ever used.
    std::atomic<uint32_t> slots_used;
    std::atomic<uint32_t> memberships_used;
    std::atomic<uint32_t> handles_used;
    // Counts the objects swept, so that a process that waits for its turn can see progress.
    std::atomic<uint32_t> swept;
    std::atomic<PageChanges> changes_of_pages;
    // By type, the calls that a death cut short, whose suspects are not yet settled.
    std::array<std::atomic<uint32_t>, kMaxObjectTypes> cut_short;
    // Each counts up: to odd just after its slot is locked, and to even once it has been swept.
    std::array<std::atomic<uint32_t>, kMaxSlots> generations;
    // Of a slot for a process's calls, the context's slot. 0 for a context's own.
    std::array<std::atomic<uint16_t>, kMaxSlots> contexts;
    std::array<Membership, kMaxMemberships> memberships;
    std::array<std::array<std::atomic<Calls>, kMaxObjectTypes>, kMaxSlots> calls;
    std::array<std::atomic<Ownership>, kMaxRecordedHandles> objects;
    // By their place in the table.
    std::array<std::atomic<PageUser>, kMaxTableEntries> page_users;
    std::array<std::atomic<uint8_t>, kMaxTableEntries> exported_vars;
    std::array<PageChange, kMaxTableEntries> page_changes;
};
static_assert(sizeof(Owners) == 12173464);

constexpr bool is_taken(uint32_t generation) {
    return generation % 2 != 0;
}

// For the counts of what was ever used. It gives up on a word that a holder rewrites in a loop.
void raise_past(std::atomic<uint32_t>& used, uint32_t index);

// With room to grow, since a later release may be handed this one's file.
inline constexpr off_t kOwnersFileSize = 12 << 20;
static_assert(sizeof(Owners) <= kOwnersFileSize);

Result<Fd> create_owners();
// EPROTO unless no access to the file can fault or wait. It is safe on an untrusted fd.
Result<> check_owners(int fd);
// Another description of the file, for locks.
Result<Fd> reopen_owners(int fd);

struct Unmap {
    size_t size = 0;
    void operator()(Owners* owners) const;
};
// With a smaller size, only that much of it may be used.
using OwnersMap = std::unique_ptr<Owners, Unmap>;
Result<OwnersMap> map_owners(int fd, size_t size = sizeof(Owners));

// False if another description has the slot.
bool lock_slot(int description, uint32_t slot);
void unlock_slot(int description, uint32_t slot);
// True too if that cannot be told. `fd` must hold no lock itself.
bool is_slot_locked(int fd, uint32_t slot);

Result<> note_unrecorded_holder(int fd);
bool has_unrecorded_holder(int fd);

}  // namespace verbshare::wire
