#include "agent/grants/holds.h"

#include "agent/locked_ranges.h"

namespace verbshare {
namespace {

constexpr off_t kBytesPerDevice = off_t{1} << kLeaseIdBits;
static_assert(kMaxDevicesPerGrant <= INT64_MAX / kBytesPerDevice);
constexpr size_t kMaxHeldLeases = 8;

off_t first_byte(const Grant& grant, std::string_view address) {
    return (grant.share_on(address) - grant.shares.data()) * kBytesPerDevice;
}

int set_lock(int fd, short type, off_t start, off_t length) {
    struct flock lock {
        .l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length
    };
    return fcntl(fd, F_OFD_SETLK, &lock);
}

}  // namespace

uint64_t new_lease_id() {
    return std::stoull(random_name().substr(0, kLeaseIdBits / 4), nullptr, 16);
}

Result<> place_hold(const Credential& credential, std::string_view address, uint64_t lease_id) {
    const off_t byte = first_byte(*credential.grant, address) + static_cast<off_t>(lease_id);
    if (set_lock(credential.fd, F_RDLCK, byte, 1) != 0) {
        return fail(EACCES, "cannot lock the record of ", credential.grant->resource, " (",
                    describe_errno(errno), ")")
            .with_fix("present it open for reading");
    }
    return {};
}

void remove_holds(const Credential& credential, std::string_view address) {
    set_lock(credential.fd, F_UNLCK, first_byte(*credential.grant, address), kBytesPerDevice);
}

void give_up_holds(const std::vector<Credential>& credentials, std::string_view address) {
    for (const Credential& credential : credentials) {
        if (credential.grant->share_on(address) != nullptr) remove_holds(credential, address);
    }
}

bool is_held(const Grant& grant, std::string_view address, uint64_t lease_id) {
    const off_t byte = first_byte(grant, address) + static_cast<off_t>(lease_id);
    return !locked_ranges(grant.record.get(), {byte, byte + 1}, 1).empty();
}

bool is_held(const Grant& grant) {
    const off_t end = static_cast<off_t>(grant.shares.size()) * kBytesPerDevice;
    return !locked_ranges(grant.record.get(), {0, end}, 1).empty();
}

std::vector<uint64_t> held_leases(const Grant& grant, std::string_view address) {
    const off_t first = first_byte(grant, address);
    std::vector<uint64_t> ids;
    for (const ByteRange& range :
         locked_ranges(grant.record.get(), {first, first + kBytesPerDevice}, kMaxHeldLeases)) {
        ids.push_back(range.begin - first);
    }
    return ids;
}

}  // namespace verbshare
