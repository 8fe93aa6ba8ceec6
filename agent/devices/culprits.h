#pragma once

#include "agent/leases/lease.h"

namespace verbshare {

// The lease that is to blame for the device's lack of PDs, or null.
const Lease* pd_hoarder(const LeaseReport& report);

// A shortage, with a fix that names the containers that caused it. If none did, the error keeps the
// fix that it has, or gets one for a process of the node's.
Error with_culprits(const Error& error, const LeaseReport& report);

}  // namespace verbshare
