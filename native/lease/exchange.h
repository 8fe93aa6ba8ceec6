#pragma once

#include <cstdint>

#include "native/lease/grants.h"
#include "native/lease/held_device.h"

// The holder's side of wire/protocol.h.
namespace verbshare::lease {

// Fetches the lease into `devices`, and returns the connection. It asks again while the agent is
// away or says to, and then fails with ETIMEDOUT. Under the ProcessLock, which it lets go while
// it waits.
Result<Fd> fetch_lease(const Grants& grants, uint32_t timeout_ms, HeldDevices& devices);

// One attempt to give the devices that still work to a new agent. Returns the connection. EAGAIN if
// another attempt may succeed, and ECANCELED once `cancel` is readable.
Result<Fd> hand_back(const Grants& grants, const HeldDevices& devices, int cancel);

enum class IfAgentIsAway : uint8_t { kWait, kGiveUp };

// Has the agent give a page that the caller has claimed another type. Under the ProcessLock, which
// it lets go while it waits.
Result<> change_page(const Grants& grants, const HeldDevice& device, uint32_t index,
                     uverbs::PageType type, uint32_t timeout_ms, IfAgentIsAway if_away);

}  // namespace verbshare::lease
