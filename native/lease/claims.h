#pragma once

#include <bitset>
#include <cstdint>

#include "native/lease/held_device.h"
#include "native/lease/process.h"

namespace verbshare::lease {

// A description of a lease's table, and the locks that it holds on the table's bytes
// (wire/byte_locks.h). Nothing else has to be shared to keep two owners off one page.
class TableLocks {
public:
    static Result<TableLocks> open(const HeldDevice& device);

    // EAGAIN if another description has the byte.
    Result<> lock_exclusive(off_t slot) const { return set(F_WRLCK, slot, 1); }
    Result<> lock_shared(off_t slot) const { return set(F_RDLCK, slot, 1); }
    // Unlike closing, these also work while a forked child has a copy of the fd.
    void unlock(off_t slot) const { static_cast<void>(set(F_UNLCK, slot, 1)); }
    void unlock_all() const { static_cast<void>(set(F_UNLCK, 0, 0)); }

private:
    explicit TableLocks(Fd fd) : fd_(std::move(fd)) {}
    Result<> set(short type, off_t start, off_t length) const;

    Fd fd_;
};

// Whether any TableLocks of any process has the byte.
bool is_locked(const HeldDevice& device, off_t slot);

struct Use {
    uint32_t pages = 0;
    uint32_t non_cached_pages = 0;  // of those
    uint32_t vars = 0;
};
// What all processes of the container have claimed or mapped.
Use count_use(const HeldDevice& device);

// How many pages Claims::reserve could get now, up to `most`.
uint32_t count_reservable(const HeldDevice& device, uint32_t most);

// For a context whose program has closed its fds, and so its claims, though its queues live on.
void give_up_pages(const HeldDevice& device, wire::PageUser user);

enum class Kind : uint8_t { kPage, kVar };

// What to do when the device has no more of these. On a split lease it is not to ask for more.
Text<383> quota_fix(const HeldDevice& device, Kind kind);

// No two owners reserve one page. Whether another may still claim it, when all else is in use:
enum class Reservation : uint8_t {
    kFirm,  // not those that any QP outside a TD needs, which are libmlx5's fewest
    kYielding,
};

// The pages and VARs that one owner has to itself. It does no locking between threads.
class Claims {
public:
    explicit Claims(const HeldDevice& device) : device_(device) {}
    Claims(const Claims&) = delete;
    ~Claims();

    // Its pages will go to no other owner until they are released, or that context has been swept.
    void set_user(wire::PageUser user) { user_ = user; }
    // Sets BlueFlame pages aside for this owner's next claims: all of `count`, or none.
    bool reserve(uint32_t count, Reservation reservation);
    // Returns the entry's index. EDQUOT if all are taken. A page is a BlueFlame one, if one is
    // free.
    Result<uint32_t> claim(Kind kind);
    // The same for a non-cached page. It is never a reserved one: those who ask for it have other
    // doorbells to fall back on, and a QP outside a TD has none.
    Result<uint32_t> claim_dedicated_page();
    // Claims a page that reserve() passes over because it is not a BlueFlame one.
    Result<uint32_t> claim_changed_page();
    // Does nothing for an entry that is another owner's.
    void release(Kind kind, uint32_t index);

    // An exported VAR may outlive its owner, and be freed by another. It is lent to nobody until
    // then.
    void note_exported_var(uint32_t index);

    uint32_t count_claimed(Kind kind) const { return of_kind_[static_cast<size_t>(kind)].count; }

    std::span<const wire::Page> entries(Kind kind) const {
        return kind == Kind::kPage ? device_.table.pages() : device_.table.vars();
    }

private:
    struct OfKind {
        std::bitset<wire::kMaxTableEntries> mine;
        uint32_t count = 0;
        uint32_t next = 0;  // where the search resumes, so that claiming n costs n locks
    };

    OfKind& of(Kind kind) { return of_kind_[static_cast<size_t>(kind)]; }
    Result<> open_locks();
    // EAGAIN if another owner has it.
    Result<> try_lock(Kind kind, uint32_t index);
    // EAGAIN if it could lock none of the entries that `wanted` accepts.
    template <typename Predicate>
    Result<uint32_t> claim_first(Kind kind, Predicate wanted);
    // One that has `type` if there is one. EAGAIN if there is none at all.
    Result<uint32_t> claim_unreserved_page(uverbs::PageType type);
    void unlock(Kind kind, uint32_t index);
    void unreserve(uint32_t index);
    void leave_claims_to_parent();

    const HeldDevice& device_;
    Origin origin_;
    wire::PageUser user_;
    std::optional<TableLocks> locks_;
    // Kept open, because a child that outlives its parent still has the parent's pages mapped.
    std::optional<TableLocks> parents_locks_;
    std::array<OfKind, 2> of_kind_;
    std::bitset<wire::kMaxTableEntries> reserved_;  // and not claimed yet
};

}  // namespace verbshare::lease
