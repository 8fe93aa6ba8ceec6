#pragma once

#include "agent/devices/device_set.h"
#include "agent/grants/grant_book.h"
#include "agent/pods/open_statistics.h"
#include "agent/pods/pod_request.h"

namespace verbshare {

// Turns a container's grants into work for each of their devices, and the results into one answer.
class Broker {
public:
    Broker(EventLoop& loop, DeviceSet& devices, GrantBook& grants)
        : loop_(loop), devices_(devices), grants_(grants) {}

    // Pre-creates the lease. EBUSY if its units are not free within `timeout`.
    Ticket prepare(const std::vector<GrantPtr>& grants, std::chrono::milliseconds timeout,
                   Answer answer);
    Ticket serve(const PodRequest& request, Answer answer);

    // Lets go of a grant's ready lease.
    void release(const GrantPtr& grant);
    // Has the grants' devices look for leases that have lost their last holder.
    void settle(const std::vector<GrantPtr>& grants);

    const pb::OpenStatistics& statistics() const { return statistics_.totals(); }

private:
    Ticket open(const PodRequest& request, Answer answer);
    Ticket hand_back(const PodRequest& request, Answer answer);
    bool are_current(const std::vector<GrantPtr>& grants) const;

    EventLoop& loop_;
    DeviceSet& devices_;
    GrantBook& grants_;
    OpenStatistics statistics_;
};

}  // namespace verbshare
