#pragma once

#include <atomic>

#include "wire/table.h"

// A page's type is fixed when the kernel allocates it, and the table lists BlueFlame pages. To lend
// a unit as a dedicated non-cached page, and later as a BlueFlame one again, the agent frees its
// page and allocates another. The table is sealed, so the new page is described in the owners file,
// which the holders keep while the agent restarts. The layout is released.
namespace verbshare::wire {

// 0.1.0's library trusts the table. So a lease has such a holder or changed pages, never both.
enum class PageChanges : uint32_t { kNoneYet, kMade, kForbidden };

// Whether `wanted` holds from now on.
inline bool decide(std::atomic<PageChanges>& decision, PageChanges wanted) {
    PageChanges before = PageChanges::kNoneYet;
    return decision.compare_exchange_strong(before, wanted) || before == wanted;
}

struct PageChange {
    enum Flag : uint32_t {
        // Set by whoever has the page's slot locked. A request only tells the agent to look here,
        // so one that outlives its sender cannot take the page from its next user.
        kWantsNonCached = 1,
        // The agent sets the rest.
        kIsNonCached = 2,
        kReplaced = 4,
        kMissing = 8,  // in the middle of a change, or after one that failed
        // On a device without BlueFlame, every page has this and is non-cached from the start.
        kNoBlueFlame = 16,
    };

    // Whether the page has that type, and no request will change it.
    static bool is_settled_as(uint32_t flags, bool non_cached) {
        return (flags & (kWantsNonCached | kIsNonCached | kMissing)) ==
               (non_cached ? kWantsNonCached | kIsNonCached : 0);
    }

    // A missing page has handle 0, which is the PD's.
    Page current(const Page& in_table) const {
        const uint32_t now = flags;
        if ((now & kMissing) != 0) return {};
        return (now & kReplaced) != 0 ? replacement : in_table;
    }

    Page replacement;  // written only while the page is missing
    std::atomic<uint32_t> flags;
};
static_assert(sizeof(PageChange) == 32);

}  // namespace verbshare::wire
