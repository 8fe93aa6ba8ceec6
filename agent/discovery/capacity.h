#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "agent/config/config.h"

namespace verbshare {

// What a device has, by its capabilities and its BAR.
struct DeviceLimits {
    uint64_t bar_bytes = 0;
    uint32_t page_bytes = 4096;  // the system's
    uint32_t var_count = 0;
    uint32_t var_stride = 0;  // in bytes
    uint64_t var_offset = 0;  // of the first VAR in the BAR, in bytes
    bool blueflame = false;
    bool vars_refused = false;  // the firmware would not describe them, so var_count is 0
    uint32_t first_page = 0;    // the lowest that the agent could get, or 0 if it got none

    bool operator==(const DeviceLimits&) const = default;
};

inline constexpr uint32_t kMaxSharedPages = 256;
inline constexpr uint32_t kMaxAutoTdUnits = 1024;

// The BAR's pages, less those of the firmware and the kernel: all before the first page, and at
// least those up to the end of the VARs and a margin.
uint32_t usable_pages(const DeviceLimits& limits);

// The system pages that VARs lie in. Whoever maps one reaches every VAR in it, so each is one unit.
uint32_t var_pages(const DeviceLimits& limits);

struct Bundles {
    uint32_t count = 0;
    // What each stands for.
    uint32_t td_units = 0;
    uint32_t var_units = 0;

    // With its shared page.
    uint32_t pages_of_one(bool blueflame) const {
        return td_units + (blueflame ? var_units : 0) + 1;
    }
    bool operator==(const Bundles&) const = default;
};

struct Capacity {
    uint32_t td_units = 0;
    uint32_t var_units = 0;
    uint32_t shared_pages = 0;  // non-cached pages: one for each lease that those could make
    std::vector<Error> notes;   // why less is offered than was asked
    Bundles bundles;

    uint32_t units_of(pb::UnitKind kind) const {
        if (kind == pb::UNIT_KIND_BUNDLE) return bundles.count;
        return kind == pb::UNIT_KIND_VAR ? var_units : td_units;
    }
};

// `max_units` caps the TD and the VAR units. `max_bundles` is what the pool's other devices allow.
Capacity plan_capacity(const DeviceLimits& limits, const PoolConfig& pool, uint32_t max_units,
                       uint32_t max_bundles = UINT32_MAX);

// The first page seems higher than it is while programs hold the lowest ones. This lowers it as far
// as the `backed` units need, whose pages the device is known to have.
uint32_t first_page_that_keeps(const Capacity& backed, DeviceLimits limits, const PoolConfig& pool);

// The most units of one kind that each device may offer, if the kubelet is to accept their list.
uint32_t max_units_per_device(size_t devices_in_pool);

}  // namespace verbshare
