#pragma once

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

// What a device can run out of, and no stock can keep.
enum class Shortage : uint8_t { kContexts, kPds };

// Makes a context and a PD as for a lease, and drops them.
std::optional<Shortage> find_shortage(Nic& nic);
Error error_for(Shortage shortage);

// Adds what is missing: a context, a PD, a shared page, and `wanted` pages and VARs from the stock.
// After a failure the contents are incomplete, and should be emptied.
Result<> fill(Contents& contents, Nic& nic, Stock& stock, Amount wanted);

// Empties a context one call of the driver at a time, so that other work can come between. It
// destroys the queues, and then frees the pages and VARs, those that a holder added too. Dropping
// the context would free them all at once, which leaves a neighbour far longer to catch them.
class Emptying {
public:
    bool done() const;
    // Returns the type of the object that it destroyed, if it did.
    std::optional<uverbs::Object> step(Context& context);

private:
    void end_pass();

    size_t next_type_ = 0;
    std::vector<uint32_t> handles_;  // of the type before that, which are still to go
    int passes_ = 0;
    size_t found_ = 0;  // in this pass over the queues
    size_t destroyed_ = 0;
};

}  // namespace verbshare
