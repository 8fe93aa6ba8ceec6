#include "native/lease/claims.h"

#include "native/lease/registers.h"
#include "wire/byte_locks.h"

namespace verbshare::lease {
namespace {

off_t slot_of(Kind kind, uint32_t index) {
    return kind == Kind::kPage ? wire::page_slot(index) : wire::var_slot(index);
}

// Whether an entry that nobody has locked may still be in use.
bool is_withheld(const HeldDevice& device, Kind kind, uint32_t index) {
    if (!device.owners) return false;
    if (kind == Kind::kVar) return device.owners->exported_vars[index] != 0;
    const wire::PageUser user = device.owners->page_users[index];
    return wire::is_taken(user.generation) &&
           device.owners->generations[user.slot % wire::kMaxSlots] == user.generation;
}

bool is_page_used(const HeldDevice& device, uint32_t index) {
    return is_locked(device, wire::page_slot(index)) || is_withheld(device, Kind::kPage, index);
}

bool is_reserved(const HeldDevice& device, uint32_t index) {
    return is_locked(device, wire::reserved_page_slot(index));
}

bool has_blueflame(const HeldDevice& device, uint32_t index) {
    return device.page_is(index, uverbs::PageType::kBlueFlame);
}

Error past_quota(const HeldDevice& device, Kind kind, size_t quota) {
    if (kind == Kind::kPage) {
        return fail(EDQUOT, "the lease's ", quota, " page", quota == 1 ? "" : "s", " on ",
                    device.label(), quota == 1 ? " is" : " are", " in use")
            .with_fix(quota_fix(device, kind));
    }
    return fail(EDQUOT, "the lease has ", quota, " VAR", quota == 1 ? "" : "s", " on ",
                device.label(), quota == 0 ? "" : ", and none is free")
        .with_fix(quota_fix(device, kind));
}

}  // namespace

Text<383> quota_fix(const HeldDevice& device, Kind kind) {
    const bool var = kind == Kind::kVar;
    const std::string_view other = (var ? device.other_with_vars : device.other_with_tds).view();
    if (!other.empty() && (var ? device.header().var_count : device.header().td_units) == 0) {
        return Text<383>("use ", other, ", where the container's ", var ? "VARs" : "TD units",
                         " are, or ", kSplitFix);
    }
    return Text<383>(
        var ? "request more rdma/mlx5-var (the pool's -var resource) in the container's "
              "resources.limits, or raise the pool's bundle.vars"
            : "request more rdma/mlx5-td (the pool's -td resource), or more bundles, in the "
              "container's resources.limits",
        other.empty() ? "" : ", or use those that it has on ", other);
}

Result<TableLocks> TableLocks::open(const HeldDevice& device) {
    auto fd = wire::reopen(device.table_file.get(), O_RDWR);
    if (fd.code() == ENOENT) return fd.error().with_code(ENOSYS).with_fix("mount /proc");
    if (!fd) return fd.error().within("the lease's table on ", device.label());
    return TableLocks(std::move(*fd));
}

Result<> TableLocks::set(short type, off_t start, off_t length) const {
    if (wire::set_lock(fd_.get(), type, start, length)) return {};
    return fail_errno("cannot lock the lease's table");
}

bool is_locked(const HeldDevice& device, off_t slot) {
    return wire::is_locked(device.table_file.get(), slot).value_or(false);
}

Use count_use(const HeldDevice& device) {
    Use use;
    for (uint32_t index = 0; index < device.header().page_count; ++index) {
        if (!is_locked(device, wire::page_slot(index))) continue;
        ++use.pages;
        if (is_locked(device, wire::non_cached_page_slot(index))) ++use.non_cached_pages;
    }
    for (uint32_t index = 0; index < device.header().var_count; ++index) {
        if (is_locked(device, wire::var_slot(index)) || is_withheld(device, Kind::kVar, index) ||
            is_locked(device, wire::mapped_var_slot(index))) {
            ++use.vars;
        }
    }
    return use;
}

uint32_t count_reservable(const HeldDevice& device, uint32_t most) {
    uint32_t count = 0;
    for (uint32_t index = 0; index < device.header().page_count && count < most; ++index) {
        if (!is_page_used(device, index) && !is_reserved(device, index)) ++count;
    }
    return count;
}

void give_up_pages(const HeldDevice& device, wire::PageUser user) {
    for (uint32_t index = 0; device.owners && index < device.header().page_count; ++index) {
        if (is_locked(device, wire::page_slot(index))) continue;
        wire::PageUser expected = user;
        device.owners->page_users[index].compare_exchange_strong(expected, {});
    }
}

Claims::~Claims() {
    if (locks_ && !origin_.inherited()) locks_->unlock_all();
}

bool Claims::reserve(uint32_t count, Reservation reservation) {
    if (!open_locks()) return false;
    const uint32_t firm = reservation == Reservation::kFirm ? fewest_pages(getpagesize()) : 0;
    const uint32_t quota = device_.header().page_count;
    const auto before = reserved_;
    uint32_t got = 0;
    for (uint32_t index = 0; index < quota && got < count; ++index) {
        if (reserved_[index] || of(Kind::kPage).mine[index] || !has_blueflame(device_, index) ||
            !locks_->lock_exclusive(wire::reserved_page_slot(index))) {
            continue;
        }
        reserved_[index] = true;
        const bool is_free = got < firm ? static_cast<bool>(try_lock(Kind::kPage, index))
                                        : !is_page_used(device_, index);
        if (is_free && has_blueflame(device_, index)) {  // it may have changed meanwhile
            ++got;
        } else {
            unreserve(index);
        }
    }
    for (uint32_t index = 0; index < quota && got < count; ++index) {
        if (reserved_[index] && !before[index]) unreserve(index);
    }
    return got == count;
}

template <typename Predicate>
Result<uint32_t> Claims::claim_first(Kind kind, Predicate wanted) {
    OfKind& claims = of(kind);
    const uint32_t quota = entries(kind).size();
    for (uint32_t step = 0; step < quota; ++step) {
        const uint32_t index = (claims.next + step) % quota;
        if (claims.mine[index] || !wanted(index)) continue;
        const auto locked = try_lock(kind, index);
        if (locked.code() == EAGAIN) continue;
        if (!locked) return locked.error();
        claims.mine[index] = true;
        claims.next = index + 1;
        ++claims.count;
        if (kind == Kind::kPage && device_.owners) device_.owners->page_users[index] = user_;
        if (kind == Kind::kPage && reserved_[index]) unreserve(index);
        return index;
    }
    return fail(EAGAIN, "none is free");
}

Result<uint32_t> Claims::claim_unreserved_page(uverbs::PageType type) {
    auto index = claim_first(Kind::kPage, [&](uint32_t page) {
        return device_.page_is(page, type) && !is_reserved(device_, page);
    });
    if (index.code() != EAGAIN) return index;
    return claim_first(Kind::kPage, [&](uint32_t page) { return !is_reserved(device_, page); });
}

Result<uint32_t> Claims::claim(Kind kind) {
    if (auto opened = open_locks(); !opened) return opened.error();
    if (kind == Kind::kPage) {
        auto index =
            claim_first(kind, [&](uint32_t page) { return static_cast<bool>(reserved_[page]); });
        if (index.code() != EAGAIN) return index;
        index = claim_unreserved_page(uverbs::PageType::kBlueFlame);
        if (index.code() != EAGAIN) return index;
    }
    auto index = claim_first(kind, [](uint32_t) { return true; });
    if (index.code() != EAGAIN) return index;
    return past_quota(device_, kind, entries(kind).size());
}

Result<uint32_t> Claims::claim_dedicated_page() {
    if (auto opened = open_locks(); !opened) return opened.error();
    auto index = claim_unreserved_page(uverbs::PageType::kNonCached);
    if (index) static_cast<void>(locks_->lock_exclusive(wire::non_cached_page_slot(*index)));
    if (index.code() != EAGAIN) return index;
    return past_quota(device_, Kind::kPage, entries(Kind::kPage).size());
}

Result<uint32_t> Claims::claim_changed_page() {
    if (auto opened = open_locks(); !opened) return opened.error();
    return claim_first(Kind::kPage, [&](uint32_t page) {
        return !has_blueflame(device_, page) && !is_reserved(device_, page);
    });
}

void Claims::release(Kind kind, uint32_t index) {
    leave_claims_to_parent();
    OfKind& claims = of(kind);
    if (kind == Kind::kVar && device_.owners) device_.owners->exported_vars[index] = 0;
    if (!locks_ || !claims.mine[index]) return;
    if (kind == Kind::kPage && device_.owners) device_.owners->page_users[index] = wire::PageUser();
    unlock(kind, index);
}

void Claims::note_exported_var(uint32_t index) {
    leave_claims_to_parent();
    if (!device_.owners || !of(Kind::kVar).mine[index]) return;
    device_.owners->exported_vars[index] = 1;
    unlock(Kind::kVar, index);
}

void Claims::unlock(Kind kind, uint32_t index) {
    OfKind& claims = of(kind);
    if (kind == Kind::kPage) locks_->unlock(wire::non_cached_page_slot(index));
    locks_->unlock(slot_of(kind, index));
    claims.mine[index] = false;
    claims.next = std::min(claims.next, index);
    --claims.count;
}

Result<> Claims::open_locks() {
    leave_claims_to_parent();
    if (locks_) return {};
    auto opened = TableLocks::open(device_);
    if (!opened) return opened.error();
    locks_ = std::move(*opened);
    return {};
}

Result<> Claims::try_lock(Kind kind, uint32_t index) {
    auto locked = locks_->lock_exclusive(slot_of(kind, index));
    if (!locked || !is_withheld(device_, kind, index)) return locked;
    locks_->unlock(slot_of(kind, index));
    return fail(EAGAIN, "it is still in use");
}

void Claims::unreserve(uint32_t index) {
    if (!of(Kind::kPage).mine[index]) locks_->unlock(wire::page_slot(index));
    locks_->unlock(wire::reserved_page_slot(index));
    reserved_[index] = false;
}

// A child shares its parent's description, and locks within one description exclude nothing.
void Claims::leave_claims_to_parent() {
    if (!origin_.inherited()) return;
    origin_ = Origin();
    if (locks_) parents_locks_ = std::exchange(locks_, std::nullopt);
    of_kind_ = {};
    user_ = {};  // its pages are free when it ends, though the context may live on
    reserved_.reset();
}

}  // namespace verbshare::lease
