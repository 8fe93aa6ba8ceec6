#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/host/files.h"
#include "proto/unit.h"

namespace verbshare {

// A unit, once its device is known. TD units sort before VAR units.
using UnitKey = uint32_t;
// Sorted, without repeats.
using UnitSet = std::vector<UnitKey>;

constexpr UnitKey unit_key(pb::UnitKind kind, uint32_t index) {
    return kind == pb::UNIT_KIND_VAR ? kMaxUnitsPerDevice + index : index;
}
constexpr pb::UnitKind kind_of(UnitKey key) {
    return key < kMaxUnitsPerDevice ? pb::UNIT_KIND_TD : pb::UNIT_KIND_VAR;
}
constexpr uint32_t index_of(UnitKey key) {
    return key % kMaxUnitsPerDevice;
}

uint32_t count_of(const UnitSet& units, pb::UnitKind kind);
bool overlap(const UnitSet& a, const UnitSet& b);
// Sorts, and drops repeats.
UnitSet as_set(std::vector<UnitKey> keys);

// The units that lie on one device.
struct Share {
    std::string address;
    UnitSet units;

    bool operator==(const Share&) const = default;
};

// In order of address. EINVAL for an ID that is malformed or repeated.
Result<std::vector<Share>> parse_shares(const google::protobuf::RepeatedPtrField<std::string>& ids);

// Each has a range of the record's bytes for its holds, and offsets have 63 bits.
inline constexpr size_t kMaxDevicesPerGrant = 16384;

// The units of one Allocate call or one run. It never changes, so threads may share it.
struct Grant {
    std::string name;
    Path directory;
    std::string run;  // empty for a kubelet's grant
    std::string resource;
    std::string pool;
    std::string pod_files;
    int64_t allocated_nanos = 0;
    std::vector<Share> shares;
    Fd record;  // the agent's own description, through which it sees the holders' locks

    // Null if it has no unit there.
    const Share* share_on(std::string_view address) const;
};
using GrantPtr = std::shared_ptr<const Grant>;

// EBADMSG if the directory does not hold a sound record.
Result<GrantPtr> load_grant(const Path& directory, std::string name, std::string run);

// What one container asks of one device.
struct Claim {
    std::vector<GrantPtr> grants;  // sorted, without repeats
    UnitSet units;
};

// Leaves out the grants that have no unit on the device.
Claim claim_on(std::string_view address, const std::vector<GrantPtr>& grants);
// Sorted, without repeats.
std::vector<std::string> addresses_of(const std::vector<GrantPtr>& grants);

}  // namespace verbshare
