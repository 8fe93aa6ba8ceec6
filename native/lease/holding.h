#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "native/lease/agent_watcher.h"
#include "native/lease/exchange.h"
#include "native/lease/grants.h"

namespace verbshare::lease {

inline constexpr const char* kTimeoutVariable = "VERBSHARE_TIMEOUT_MS";
inline constexpr uint32_t kDefaultTimeoutMs = 30000;

struct OpenOptions {
    const char* grants_directory = nullptr;  // null: default_grants_directory()
    uint32_t timeout_ms = 0;                 // 0: the variable's value, or the default
};

class Holding;

struct ReleaseHolding {
    void operator()(Holding* holding) const;
};
// One counted reference. The last to go lets go of the lease. Drop none under the ProcessLock.
using HoldingRef = std::unique_ptr<Holding, ReleaseHolding>;

// One open of a lease: the records, the connection with its watcher, and each device's fds. A
// process may have several, which share nothing but what the kernel shares. All its fds are
// close-on-exec.
class Holding {
public:
    static Result<HoldingRef> open(const OpenOptions& options = {});

    struct Match {
        HoldingRef holding;
        const HeldDevice* device = nullptr;
    };
    // The newest holding of this process that has the context of `fd`. Empty if there is none.
    static Match find_context(int fd);

    const HeldDevices& devices() const { return devices_; }
    // False once the program has closed its fds. Under the ProcessLock.
    bool intact() const { return watcher_.intact(); }
    // See change_page() in exchange.h. Under the ProcessLock.
    Result<> change_page(const HeldDevice& device, uint32_t index, uverbs::PageType type,
                         IfAgentIsAway if_away) const;

private:
    friend ReleaseHolding;

    bool retain();

    Grants grants_;
    HeldDevices devices_;
    AgentWatcher watcher_{grants_, devices_};
    uint32_t timeout_ms_ = 0;
    std::atomic<uint32_t> references_ = 1;
    Holding* older_ = nullptr;
};

}  // namespace verbshare::lease
