#pragma once

#include <string>
#include <variant>

#include "agent/grants/grant.h"
#include "agent/leases/audit.h"
#include "base/host/event_loop.h"

namespace verbshare {

// A lease only moves forward, which is why no context reaches a second container.
enum class LeaseState : uint8_t {
    kReady,      // pre-created, and never handed out
    kOpen,       // handed out
    kEmptying,   // its last holder has gone, and its pages are on their way back to the stock
    kLingering,  // emptied and dropped, but an fd or a mapping somewhere keeps the context alive
    kReset,      // ended by a reset of the device, and a process has yet to let go of it
};

inline std::string_view name_of(LeaseState state) {
    constexpr std::array kNames{"ready", "open", "draining", "draining", "reset"};
    return kNames[static_cast<size_t>(state)];
}

// A lease on one device, as other threads may see it.
struct Lease {
    uint64_t id = 0;
    LeaseState state = LeaseState::kReady;
    Clock::time_point since;
    LeaseRequest request;
    Amount quota;
    Audit audit;
    Clock::time_point over_use_since;  // while the audit finds that
    Amount owed;                       // what the stock did not get back from it
    // While it is open with no holder, and waits for its container's next process.
    std::optional<Clock::time_point> waits_until;

    bool has_units() const { return state < LeaseState::kLingering; }
    bool has_finding(std::string_view finding) const {
        return std::ranges::count(audit.findings, finding) > 0;
    }
};

// What is to be kept for leases: the advertised units, and any others that a container still has.
struct Reservation {
    uint32_t td_units = 0;
    uint32_t var_units = 0;
    uint32_t shared_pages = 0;
    UnitSet surplus;
    Bundles bundles;

    bool operator==(const Reservation&) const = default;
    bool advertises(UnitKey unit) const {
        const uint32_t index = index_of(unit);
        const bool is_var = kind_of(unit) == pb::UNIT_KIND_VAR;
        if (kind_of(unit) == pb::UNIT_KIND_BUNDLE) return index < bundles.count;
        if (!is_part(unit)) return index < (is_var ? var_units : td_units);
        return unit < part_key(bundles.count, kind_of(unit), 0) &&
               index % kMaxUnitsPerDevice < (is_var ? bundles.var_units : bundles.td_units);
    }
};

// A device's books at one moment.
struct LeaseReport {
    std::vector<Lease> leases;
    std::vector<Lease> reset_leases;
    // While the device has run out of what a lease begins with.
    std::optional<Shortage> shortage;
    bool stocked = false;
    bool holds_unreadable = false;  // so an earlier agent's leases are unknown
    Amount held;
    Amount wanted;
    uint32_t wanted_shared_pages = 0;                         // a part of wanted.pages
    Amount owed;                                              // by leases that have only just ended
    Clock::time_point next_check = Clock::time_point::max();  // an audit or a sweep
};

// What a holder gets for one device.
struct OpenedLease {
    uint64_t id = 0;
    ContextPtr context;
    std::shared_ptr<Fd> table;
    std::shared_ptr<Fd> owners;  // null for a holder that keeps no records
};

// How one device's part of a request ends.
struct Done {
    std::optional<OpenedLease> lease;  // after an open
};
// It runs again when the device's books have changed in its favour.
struct MustWait {
    Error why;  // for when its time runs out
    Clock::time_point retry_at = Clock::time_point::max();
    bool for_agent = false;  // only for the agent's own work, which its timeout does not cover
    bool for_pages = false;  // that somebody else has
};
using Outcome = std::variant<Done, MustWait, Error>;

inline bool is_done(const Outcome& outcome) {
    return std::holds_alternative<Done>(outcome);
}

}  // namespace verbshare
