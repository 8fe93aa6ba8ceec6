#pragma once

#include <string_view>
#include <vector>

#include "agent/leases/contents.h"

namespace verbshare {

inline constexpr std::string_view kOverUse = "over-use";
inline constexpr std::string_view kPdDestroyed = "pd-destroyed";
inline constexpr std::string_view kPageDestroyed = "page-destroyed";
inline constexpr std::string_view kVarDestroyed = "var-destroyed";
inline constexpr std::string_view kAwaitingHandBack = "awaiting-hand-back";

// Each stops at uverbs::kMaxListedHandles.
struct ObjectCounts {
    uint32_t qps = 0;
    uint32_t cqs = 0;
    uint32_t mrs = 0;
    uint32_t pds = 0;
    uint32_t devx_objects = 0;

    // Programs make one or two PDs, so this many may be a leak.
    static constexpr uint32_t kMany = 64;
    bool has_many_pds() const { return pds >= kMany; }
};

struct Audit {
    // What the holders have claimed, or what the kernel counts if that is past the quota.
    Amount used;
    uint32_t non_cached_pages = 0;  // of those
    ObjectCounts objects;
    std::vector<std::string_view> findings;
};

// Compares a lease that was handed out with what the kernel has. It cannot see a page that was
// destroyed but is still mapped. EIO if the device was reset.
Result<Audit> audit(const Contents& contents, int table, Amount quota);

// Whether the PD's handle still names the PD that the agent made.
Result<bool> has_its_pd(const Contents& contents);

}  // namespace verbshare
