#pragma once

#include <functional>
#include <optional>

#include "agent/leases/stock.h"

namespace verbshare {

// A lease's context, and what the agent made in it.
struct Contents {
    ContextPtr context;
    uverbs::Pd pd{};
    std::optional<wire::Page> shared_page;
    std::vector<wire::Page> pages;
    std::vector<wire::Page> vars;
};

// Adds what is missing: a context, a PD, a shared page, and `wanted` pages and VARs from the stock.
// After a failure the contents are incomplete, and should be emptied.
Result<> fill(Contents& contents, Nic& nic, Stock& stock, Amount wanted);

// Frees the context's pages and VARs one by one, those that a holder added too, and calls
// `reclaim` right after each. Dropping the context would free them all at once, which leaves a
// neighbour far longer to catch them.
void empty(Context& context, const std::function<void(uverbs::Object)>& reclaim);

}  // namespace verbshare
