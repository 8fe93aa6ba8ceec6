#pragma once

#include <infiniband/verbs.h>
#include <verbshare.h>

#include <array>
#include <atomic>

#include "native/lease/claims.h"
#include "native/lease/holding.h"
#include "native/lease/owned.h"

namespace verbshare::library {

// The public structure comes first, so a caller's pointer leads back to the whole.
struct Device : verbshare_device {
    Device(verbshare_lease& owner, const lease::HeldDevice& held_device);
    Device(const Device&) = delete;
    ~Device();

    static Device& of(const verbshare_device* device) {
        return *static_cast<Device*>(const_cast<verbshare_device*>(device));
    }

    verbshare_lease& lease;
    const lease::HeldDevice& held;
    // Holds a lock for each live export. Opened at the first, under the ProcessLock.
    std::optional<lease::TableLocks> export_locks;
};

// A PD or MR that was imported through a lease.
struct Import {
    const void* object;
    const Device* device;
    Import* next = nullptr;
};

}  // namespace verbshare::library

struct verbshare_lease {
    using Device = verbshare::library::Device;

    // EPERM in a forked child. It shares libmlx5's list of spare registers with its parent.
    verbshare::Result<> check_process() const;
    // ESTALE unless `context` is on one of the lease's devices.
    verbshare::Result<Device*> device_of(const ibv_context& context);

    void add_import(verbshare::lease::Owned<verbshare::library::Import> import);
    // Null unless `object` was added.
    verbshare::lease::Owned<verbshare::library::Import> take_import(const void* object);

    std::span<verbshare::lease::Owned<Device>> devices() {
        return {device_slots.data(), holding->devices().size()};
    }

    verbshare::lease::HoldingRef holding;
    std::array<verbshare::lease::Owned<Device>, verbshare::wire::kMaxDevices> device_slots;
    verbshare::lease::Origin origin;
    bool var_query = false;

    // What keeps it from being closed.
    std::atomic<uint32_t> tds = 0;
    std::atomic<uint32_t> vars = 0;
    std::atomic<uint32_t> buffers = 0;
    verbshare::library::Import* imports = nullptr;  // under the ProcessLock
};
