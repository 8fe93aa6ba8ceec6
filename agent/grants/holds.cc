#include "agent/grants/holds.h"

#include "agent/grants/locked_ranges.h"

namespace verbshare {
namespace {

constexpr off_t kBytesPerDevice = off_t{1} << kLeaseIdBits;
static_assert(kMaxDevicesPerGrant <= INT64_MAX / kBytesPerDevice);
constexpr size_t kMaxHeldLeases = 8;

off_t first_byte(const Grant& grant, std::string_view address) {
    return (grant.share_on(address) - grant.shares.data()) * kBytesPerDevice;
}

bool is_locked(const Fd& record, ByteRange range) {
    const auto locked = locked_ranges(record.get(), range, 1);
    return !locked || !locked->empty();
}

int set_lock(int fd, short type, off_t start, off_t length) {
    struct flock lock {
        .l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length
    };
    return fcntl(fd, F_OFD_SETLK, &lock);
}

bool any_locked(const Grant& grant, ByteRange range) {
    return std::ranges::any_of(grant.records.all(),
                               [&](const auto& record) { return is_locked(*record, range); });
}

}  // namespace

uint64_t new_lease_id() {
    const uint64_t random = std::stoull(random_name().substr(0, kLeaseIdBits / 4), nullptr, 16);
    return std::max(random, kResetLeaseId + 1);
}

Grants grants_of(const std::vector<Credential>& credentials) {
    Grants grants(credentials.size());
    std::ranges::transform(credentials, grants.begin(), &Credential::grant);
    return grants;
}

Result<> place_holds(const std::vector<Credential>& credentials, std::string_view address,
                     uint64_t lease_id) {
    for (const auto& [grant, fd] : credentials) {
        if (grant->share_on(address) == nullptr) continue;
        const off_t byte = first_byte(*grant, address) + static_cast<off_t>(lease_id);
        if (set_lock(fd, F_RDLCK, byte, 1) == 0) continue;
        return fail_errno("cannot lock the record of ", grant->resource)
            .with_code(EACCES)
            .with_fix("present it open for reading");
    }
    return {};
}

void give_up_holds(const std::vector<Credential>& credentials, std::string_view address) {
    for (const auto& [grant, fd] : credentials) {
        if (grant->share_on(address) == nullptr) continue;
        set_lock(fd, F_UNLCK, first_byte(*grant, address), kBytesPerDevice);
    }
}

// A bundle's holder may never have had the device. No call lists an fd's own locks, but they are
// those that only other fds see, so of those who share a lease the last to come here is marked.
void mark_holds_as_reset(const std::vector<Credential>& credentials, std::string_view address) {
    for (const auto& [grant, fd] : credentials) {
        if (grant->share_on(address) == nullptr) continue;
        const off_t first = first_byte(*grant, address);
        const auto all = held_leases(*grant, address);
        const auto others = locked_ranges(fd, {first, first + kBytesPerDevice}, kMaxHeldLeases);
        if (all && others && all->size() > others->size())
            set_lock(fd, F_RDLCK, first + kResetLeaseId, 1);
        set_lock(fd, F_UNLCK, first + 1, kBytesPerDevice - 1);
    }
}

bool is_held(const Grant& grant, std::string_view address, uint64_t lease_id) {
    const off_t byte = first_byte(grant, address) + static_cast<off_t>(lease_id);
    return any_locked(grant, {byte, byte + 1});
}

bool is_held(const Grant& grant) {
    return any_locked(grant, {0, static_cast<off_t>(grant.shares.size()) * kBytesPerDevice});
}

bool has_holds(const Fd& record) {
    return is_locked(record, {0, INT64_MAX});
}

Result<std::vector<uint64_t>> held_leases(const Grant& grant, std::string_view address) {
    const off_t first = first_byte(grant, address);
    std::vector<uint64_t> ids;
    for (const auto& record : grant.records.all()) {
        auto locked =
            locked_ranges(record->get(), {first, first + kBytesPerDevice}, kMaxHeldLeases);
        if (!locked) return locked.error();
        for (const ByteRange& range : *locked) {
            ids.push_back(range.begin - first);
        }
    }
    return ids;
}

}  // namespace verbshare
