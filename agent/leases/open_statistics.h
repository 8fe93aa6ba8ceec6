#pragma once

#include "base/host/event_loop.h"
#include "proto/control.pb.h"

namespace verbshare {

// How many opens ended in each way, and how long they took.
class OpenStatistics {
public:
    OpenStatistics();

    // `code` is the errno, or 0.
    void record(int code, Clock::duration took);
    const pb::OpenStatistics& totals() const { return totals_; }

private:
    pb::OpenStatistics totals_;
};

}  // namespace verbshare
