#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "agent/grants/grant.h"

// A hold is a read lock on one byte of a grant's record, owned by the holder's description of that
// file. Children inherit it, it ends with the last of them, and it outlives the agent. The byte
// names the device (its place among the grant's) and the lease, so a new agent learns which leases
// are in use without a file that could be stale or torn. This layout is released.
namespace verbshare {

inline constexpr int kLeaseIdBits = 48;

// Held in place of the ID of a lease that a reset has ended, once an agent has been told so.
inline constexpr uint64_t kResetLeaseId = 0;

uint64_t new_lease_id();

// A grant, and a holder's fd of its record.
struct Credential {
    GrantPtr grant;
    int fd;
};

Grants grants_of(const std::vector<Credential>& credentials);

// These pass over a grant that has no unit at `address`.
Result<> place_holds(const std::vector<Credential>& credentials, std::string_view address,
                     uint64_t lease_id);
void give_up_holds(const std::vector<Credential>& credentials, std::string_view address);
void mark_holds_as_reset(const std::vector<Credential>& credentials, std::string_view address);

// These three say yes when the kernel will not say, since a no destroys a container's queues.
bool is_held(const Grant& grant, std::string_view address, uint64_t lease_id);
bool is_held(const Grant& grant);
bool has_holds(const Fd& record);
// At most a few, because a pod can lock any byte of its own record.
Result<std::vector<uint64_t>> held_leases(const Grant& grant, std::string_view address);

}  // namespace verbshare
