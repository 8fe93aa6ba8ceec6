#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "agent/discovery/capacity.h"
#include "agent/leases/nic.h"
#include "wire/table.h"

namespace verbshare {

struct Amount {
    uint32_t pages = 0;
    uint32_t vars = 0;

    Amount plus(Amount other) const { return {pages + other.pages, vars + other.vars}; }
    // What is left of this after taking `other`, or as much of it as there is.
    Amount beyond(Amount other) const {
        return {pages - std::min(pages, other.pages), vars - std::min(vars, other.vars)};
    }
    bool operator==(const Amount&) const = default;
};

inline wire::Page describe_page(const uverbs::Mappable& made, uint32_t doorbell_offset = 0) {
    return {made.handle, made.page_id, made.length, doorbell_offset, made.mmap_offset};
}

// Enough to get past a neighbour that retries now and then, without feeding it the whole stock.
inline uint32_t tolerable_losses(size_t lease_pages) {
    return 4 + lease_pages / 8;
}

// The agent's private context, which holds the reserved pages and VARs that are not leased.
//
// The kernel cannot move an object between contexts. So a move frees it here and allocates it there
// at once, and a neighbour that is retrying on a drained NIC can catch it in between.
class Stock {
public:
    Stock(ContextPtr context, const DeviceLimits& limits)
        : context_(std::move(context)), limits_(limits) {}

    const DeviceLimits& limits() const { return limits_; }
    Amount held() const { return {static_cast<uint32_t>(pages_.size()), whole_var_pages_}; }
    // Any firmware command may give EIO. This call needs no firmware, so only a reset fails it so.
    bool was_reset() const { return context_->query_pd(0).code() == EIO; }

    const ContextPtr& context() const { return context_; }
    const std::vector<uint32_t>& pages() const { return pages_; }
    const std::map<uint64_t, std::vector<uint32_t>>& vars() const { return vars_; }
    // These add what its context has already.
    void note_page(uint32_t handle) { pages_.push_back(handle); }
    void note_var(uint64_t page, uint32_t handle);

    // Gets as near to `wanted` as the device allows. Running out is no error.
    Result<> adjust(Amount wanted);

    // These give up once a neighbour has caught `losses` pages, which they count down.
    Result<wire::Page> move_page(Context& into, uverbs::PageType type, uint32_t& losses);
    Result<wire::Page> move_var(Context& into, uint32_t& losses);

private:
    // Where VARs are smaller than a page, mapping one maps its neighbours. So a VAR unit is a page
    // of which the stock holds every VAR, and a lease gets one of them while the rest stay here.
    uint64_t page_of(uint32_t var_index) const;
    bool is_whole(uint64_t page) const;
    Result<> add_var();
    Result<> free_var_in(uint64_t page);

    ContextPtr context_;
    DeviceLimits limits_;
    std::vector<uint32_t> pages_;                     // handles
    std::map<uint64_t, std::vector<uint32_t>> vars_;  // handles, by the page that they lie in
    uint32_t whole_var_pages_ = 0;
};

}  // namespace verbshare
