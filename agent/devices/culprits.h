#pragma once

#include "agent/leases/lease.h"

namespace verbshare {

// One of an audit's counts, for people.
std::string describe_count(uint32_t objects);

// The lease with the most PDs, if that is many and the device has run out. Otherwise null.
const Lease* pd_hoarder(const LeaseReport& report);

// A shortage, with a fix that names the containers that caused it. If none did, the error keeps the
// fix that it has, or gets one for a process of the node's.
Error with_culprits(const Error& error, const LeaseReport& report);

}  // namespace verbshare
