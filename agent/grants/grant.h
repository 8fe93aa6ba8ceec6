#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/host/event_loop.h"
#include "base/host/files.h"
#include "proto/control.pb.h"
#include "proto/unit.h"

namespace verbshare {

// A unit, once its device is known. They sort by kind.
//
// A bundle comes with its *parts*: the TD and VAR units that it stands for. Their indices are past
// those that the kubelet knows, and apart for each bundle. So a lease counts them like any others.
using UnitKey = uint32_t;
// Sorted, without repeats.
using UnitSet = std::vector<UnitKey>;

inline constexpr std::array kUnitKinds{pb::UNIT_KIND_TD, pb::UNIT_KIND_VAR, pb::UNIT_KIND_BUNDLE};
inline constexpr uint32_t kKeysPerKind = 1 << 30;

constexpr UnitKey unit_key(pb::UnitKind kind, uint32_t index) {
    return kind * kKeysPerKind + index;
}
constexpr pb::UnitKind kind_of(UnitKey key) {
    return static_cast<pb::UnitKind>(key / kKeysPerKind);
}
constexpr uint32_t index_of(UnitKey key) {
    return key % kKeysPerKind;
}
constexpr UnitKey part_key(uint32_t bundle, pb::UnitKind kind, uint32_t part) {
    return unit_key(kind, (bundle + 1) * kMaxUnitsPerDevice + part);
}
constexpr bool is_part(UnitKey key) {
    return index_of(key) >= kMaxUnitsPerDevice;
}
constexpr bool is_of_bundle(UnitKey key) {
    return is_part(key) || kind_of(key) == pb::UNIT_KIND_BUNDLE;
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
Result<std::vector<Share>> parse_shares(const pb::GrantRecord& record);

// Each has a range of the record's bytes for its holds, and offsets have 63 bits.
inline constexpr size_t kMaxDevicesPerGrant = 16384;

// The agent's own descriptions of a grant's record, through which it sees the holders' locks. There
// are several once a removed record has been put back, since earlier holders keep the old file.
// Any thread may use it.
class RecordFiles {
public:
    using Files = std::vector<std::shared_ptr<const Fd>>;

    // The newest is last.
    Files all() const {
        const std::lock_guard lock(mutex_);
        return files_;
    }
    void set(Files files) {
        const std::lock_guard lock(mutex_);
        files_ = std::move(files);
    }

private:
    mutable std::mutex mutex_;
    Files files_;
};

// The opens that a container was refused, since it last went five minutes without a refusal.
struct Refusals {
    static constexpr std::chrono::minutes kRemembered{5};

    pb::Problem last;
    uint32_t count = 0;
    Clock::time_point first_at;
    Clock::time_point last_at;

    bool are_recent() const { return count > 0 && Clock::now() - last_at < kRemembered; }
};

// The units of one record.
struct Grant {
    // These never change.
    std::string name;
    Path directory;
    std::string run;  // empty unless it is of `verbsharectl run`
    std::string resource;
    std::string pool;
    std::string pod_files;
    std::vector<Share> shares;
    bool preload = false;
    bool claimed = false;  // it is of a claimable resource
    int64_t allocated_unix_seconds = 0;

    // GrantStore changes these, and any thread may read them.
    RecordFiles records;
    std::atomic<bool> over;  // it may go on with an open lease, and gets no new one
    std::atomic<bool> idle;  // no container is about to open it, so it needs no ready lease

    // These are for the event loop alone.
    std::optional<bool> in_use;  // whether a container has it, once its source has said
    bool opened = false;
    std::optional<pb::Container> owner;
    Refusals refusals;
    uint32_t connections = 0;  // of holders, counted by GrantSocket
    uint64_t last_served = 0;  // by DeviceWorker's count of turns

    // Null if it has no unit there.
    const Share* share_on(std::string_view address) const;
};
using GrantPtr = std::shared_ptr<Grant>;
using Grants = std::vector<GrantPtr>;

// Without waiting for a pod's file lease. EBADMSG if it is missing, or is no plain file.
Result<Fd> open_record(const Path& directory);
// EBADMSG if the directory does not hold a sound record.
Result<GrantPtr> load_grant(const Path& directory, std::string run);

// What one container asks of one device.
struct LeaseRequest {
    Grants grants;  // sorted, without repeats
    UnitSet units;
};

// Leaves out the grants that have no unit on the device.
LeaseRequest request_on(std::string_view address, const Grants& grants);
// Sorted, without repeats.
std::vector<std::string> addresses_of(const Grants& grants);
// Null if it is not known.
const pb::Container* owner_of(const Grants& grants);
// As namespace/pod/container. Empty if it is not known.
std::string owner_name(const Grants& grants);
uint32_t connections_of(const Grants& grants);
// Enough of a grant's name to find its directory. The whole name of a run is a secret.
std::string short_name(const Grant& grant);

}  // namespace verbshare
