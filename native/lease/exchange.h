#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "native/lease/grants.h"
#include "native/lease/held_device.h"

// The holder's side of wire/protocol.h.
namespace verbshare::lease {

class HeldDevices {
public:
    uint32_t size() const { return size_; }
    const HeldDevice& operator[](uint32_t index) const { return *devices_[index]; }
    void add(HeldDevice device);
    // An error if it has both TD units and VARs, and no device has both.
    Result<> check_not_split() const;

private:
    std::array<std::optional<HeldDevice>, wire::kMaxDevices> devices_;
    uint32_t size_ = 0;
};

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

// The pauses between attempts: short for an agent that restarts at once, and cheap for one that is
// away for hours.
class Backoff {
public:
    explicit Backoff(int longest_ms) : longest_ms_(longest_ms) {}
    int next_ms() { return pause_ms_ = std::min(2 * pause_ms_, longest_ms_); }

private:
    int longest_ms_;
    int pause_ms_ = 2;
};

}  // namespace verbshare::lease
