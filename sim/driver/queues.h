#pragma once

#include "sim/driver/context.h"

// The queues that QPs share.
namespace verbshare::sim {

struct Cq : Object {
    static constexpr uint16_t kType = UVERBS_OBJECT_CQ;
    Cq() : Object(kType) {}

    EventSource completions;
    EventSource errors;
};

struct Srq : Object {
    static constexpr uint16_t kType = UVERBS_OBJECT_SRQ;
    Srq() : Object(kType) {}

    std::shared_ptr<Pd> pd;
    uint32_t slots = 0;
    uint32_t max_sge = 0;
    EventSource events;
};

}  // namespace verbshare::sim
