#pragma once

#include <bitset>
#include <cstdint>

#include "uverbs/objects.h"
#include "wire/owners.h"

namespace verbshare::uverbs {

// Destroys the objects of a lease whose owners have ended, by the owners file. The agent and the
// holders all sweep, one at a time, and any of them may die at any point: the next carries on.
//
// A process that dies in a call can leave an orphan, an object with no record. So does a live
// process, for a moment, in each create. To tell them apart, a sweep marks each such object as a
// suspect, and waits for the calls that were then in flight. A live creator overwrites the mark,
// so those that still have it are orphans. No call ever waits for a sweep.
//
// Whatever the file holds, a step is short, and pages, VARs and the lease's PD are never destroyed.
class Sweeper {
public:
    enum class Next : uint8_t {
        kNothing,  // no owner that had ended is left
        kNow,
        kLater,  // it waits for another sweep or for a call, or has spent 10 ms of CPU in vain
    };

    // Both fds must outlive it. The file has passed wire::check_owners.
    Sweeper(int context, int owners_file, uint32_t lease_pd)
        : context_(context), file_(owners_file), lease_pd_(lease_pd) {}

    // Destroys one object at most. After kNothing, the next step begins a new sweep. A child that
    // is forked during a step could inherit the turn to sweep.
    Next step();

private:
    using Slots = std::bitset<wire::kMaxSlots>;
    using CallsByType = std::array<wire::Calls, wire::kMaxObjectTypes>;
    using Types = std::bitset<wire::kMaxObjectTypes>;
    enum class Phase : uint8_t { kFind, kFindCallers, kSettle, kDestroy, kRelease };

    struct Sweep {
        Phase phase = Phase::kFind;
        uint32_t cursor = 0;  // the next slot, or how many handles are still to be looked at
        uint32_t pass = 0;
        bool pass_destroyed = false;
        bool has_suspects = false;
        Slots ended;
        Slots refusing;        // those with an object that this pass could not destroy
        wire::OwnersMap turn;  // null until an owner is found to have ended
    };

    Next find_ended();
    Next find_callers();
    bool take_turn();
    void mark_suspects(uint32_t slot);
    void start_epoch(Types types);
    Next settle_suspects();
    void settle(uint8_t type);
    Next destroy_next();
    bool is_doomed(uint32_t handle, wire::Ownership record) const;
    void destroy_object(uint32_t handle, wire::Ownership record);
    void leave_groups(uint32_t qp_handle);
    void begin_pass(Phase phase);
    Next release_next();
    Next finish(Next next);

    template <typename Visit>
    void for_each_listed(uint8_t type, Visit visit);
    template <typename Visit>
    void scan_records(Visit visit);
    bool has_ended(uint32_t slot) const { return slot < wire::kMaxSlots && sweep_.ended[slot]; }
    uint32_t slots_used() const;
    CallsByType calls_of(uint32_t slot) const;

    int context_;
    int file_;
    uint32_t lease_pd_;
    Sweep sweep_;
    bool step_destroyed_ = false;
    int64_t vain_ns_ = 0;
};

}  // namespace verbshare::uverbs
