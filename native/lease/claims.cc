#include "native/lease/claims.h"

namespace verbshare::lease {
namespace {

off_t slot_of(Kind kind, uint32_t index) {
    return kind == Kind::kPage ? wire::page_slot(index) : wire::var_slot(index);
}

Error past_quota(const HeldDevice& device, Kind kind, size_t quota) {
    if (kind == Kind::kPage) {
        return fail(EDQUOT, "the lease's ", quota, " BlueFlame page", quota == 1 ? "" : "s", " on ",
                    device.label(), quota == 1 ? " is" : " are", " in use")
            .with_fix(
                "request more rdma/mlx5-td (the pool's -td resource) in the "
                "container's resources.limits");
    }
    return fail(EDQUOT, "the lease has ", quota, " VAR", quota == 1 ? "" : "s", " on ",
                device.label(), quota == 0 ? "" : ", and none is free")
        .with_fix(
            "request more rdma/mlx5-var (the pool's -var resource) in the container's "
            "resources.limits");
}

}  // namespace

Result<TableLocks> TableLocks::open(const HeldDevice& device) {
    // Not /proc/self, which lists no fds once the main thread has exited.
    const Text<63> path("/proc/thread-self/fd/", device.table_file.get());
    auto fd = open_file(path.c_str(), O_RDWR);
    if (fd.code() == ENOENT) return fd.error().with_code(ENOSYS).with_fix("mount /proc");
    if (!fd) return fd.error().within("the lease's table on ", device.label());
    return TableLocks(std::move(*fd));
}

Result<> TableLocks::set(short type, off_t start, off_t length) const {
    struct flock lock {
        .l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length
    };
    if (fcntl(fd_.get(), F_OFD_SETLK, &lock) != 0) {
        return fail_errno("cannot lock the lease's table");
    }
    return {};
}

bool is_locked(const HeldDevice& device, off_t slot) {
    struct flock lock {
        .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1
    };
    return fcntl(device.table_file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

Use count_use(const HeldDevice& device) {
    Use use;
    for (uint32_t index = 0; index < device.header().page_count; ++index) {
        if (is_locked(device, wire::page_slot(index))) ++use.pages;
    }
    for (uint32_t index = 0; index < device.header().var_count; ++index) {
        if (is_locked(device, wire::var_slot(index)) ||
            is_locked(device, wire::mapped_var_slot(index))) {
            ++use.vars;
        }
    }
    return use;
}

Claims::~Claims() {
    if (locks_ && !origin_.inherited()) locks_->unlock_all();
}

Result<uint32_t> Claims::claim(Kind kind) {
    leave_claims_to_parent();
    if (!locks_) {
        auto opened = TableLocks::open(device_);
        if (!opened) return opened.error();
        locks_ = std::move(*opened);
    }
    OfKind& claims = of(kind);
    const uint32_t quota = entries(kind).size();
    for (uint32_t step = 0; step < quota; ++step) {
        const uint32_t index = (claims.next + step) % quota;
        if (claims.mine[index]) continue;
        const auto locked = locks_->lock_exclusive(slot_of(kind, index));
        if (locked.code() == EAGAIN) continue;
        if (!locked) return locked.error();
        claims.mine[index] = true;
        claims.next = index + 1;
        return index;
    }
    return past_quota(device_, kind, quota);
}

void Claims::release(Kind kind, uint32_t index) {
    leave_claims_to_parent();
    OfKind& claims = of(kind);
    if (!locks_ || !claims.mine[index]) return;
    locks_->unlock(slot_of(kind, index));
    claims.mine[index] = false;
    claims.next = std::min(claims.next, index);
}

// A child shares its parent's description, and locks within one description exclude nothing.
void Claims::leave_claims_to_parent() {
    if (!origin_.inherited()) return;
    origin_ = Origin();
    if (locks_) parents_locks_ = std::exchange(locks_, std::nullopt);
    of_kind_ = {};
}

}  // namespace verbshare::lease
