#pragma once

#include <string>

#include "agent/grants/grant.h"
#include "agent/leases/audit.h"

namespace verbshare {

// A lease only moves forward, which is why no context reaches a second container.
enum class LeaseState : uint8_t {
    kReady,     // pre-created, and never handed out
    kOpen,      // handed out
    kDraining,  // emptied and dropped, but an fd or a mapping somewhere keeps the context alive
};

inline std::string_view name_of(LeaseState state) {
    return state == LeaseState::kReady ? "ready" : state == LeaseState::kOpen ? "open" : "draining";
}

// A lease on one device, as other threads may see it.
struct Lease {
    uint64_t id = 0;
    LeaseState state = LeaseState::kReady;
    int64_t since_unix_seconds = 0;
    Claim claim;
    Amount quota;
    Audit audit;
    Amount owed;  // while it drains, what the stock has yet to get back from it
};

// What is to be kept for leases: the advertised units, and any others that a container still has.
struct Reservation {
    Capacity capacity;
    UnitSet surplus;

    bool same_as(const Reservation& other) const {
        return capacity.td_units == other.capacity.td_units &&
               capacity.var_units == other.capacity.var_units && surplus == other.surplus;
    }
    bool advertises(UnitKey unit) const {
        return index_of(unit) <
               (kind_of(unit) == pb::UNIT_KIND_VAR ? capacity.var_units : capacity.td_units);
    }
};

// A device's books at one moment.
struct LeaseReport {
    std::vector<Lease> leases;
    bool stocked = false;
    Amount held;
    Amount wanted;
    uint32_t wanted_shared_pages = 0;  // a part of wanted.pages
};

// What a holder gets for one device.
struct Handout {
    ContextPtr context;
    std::shared_ptr<Fd> table;
    bool fresh = false;  // nobody had it before
};

}  // namespace verbshare
