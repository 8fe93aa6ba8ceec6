#pragma once

#include "agent/grants/holds.h"
#include "agent/leases/lease_budget.h"
#include "agent/leases/open_statistics.h"
#include "agent/leases/pending_request.h"
#include "wire/protocol.h"

namespace verbshare {

// A pod's request, once its grants have been checked.
struct PodRequest {
    std::chrono::milliseconds timeout;
    std::vector<Credential> credentials;
    bool keeps_records = false;  // of its objects' owners
    // Of a hand-back, unchecked: for each device a uverbs fd, a table, and an owners file or -1.
    std::vector<std::array<int, 3>> devices;
    wire::PageToChange page;
    std::shared_ptr<void> fds;  // keeps all those open
    std::shared_ptr<LeaseBudget> budget;
};

// All that can be asked about a lease. Each call runs one function below on each of the grants'
// devices. The answer comes later, on the loop, unless the PendingRequest is dropped first.
class LeaseService {
public:
    using Pending = std::shared_ptr<PendingRequest>;
    using Answer = PendingRequest::Answer;

    LeaseService(EventLoop& loop, DeviceSet& devices) : loop_(loop), devices_(devices) {}

    // Pre-creates the lease of a container that is starting.
    [[nodiscard]] Pending prepare(const Grants& grants, Clock::duration timeout, Answer answer);
    // Makes the pod's process a holder.
    [[nodiscard]] Pending open(const PodRequest& request, Answer answer);
    // Takes the context of a lease that an earlier agent handed out.
    [[nodiscard]] Result<Pending> hand_back(const PodRequest& request, Answer answer);
    // Lends a unit as a dedicated non-cached page, or as a BlueFlame one again.
    [[nodiscard]] Result<Pending> change_page(const PodRequest& request, Answer answer);
    // Answers once the grants' leases have been drained, or have been found to be held.
    [[nodiscard]] Pending drain(const Grants& grants, Clock::duration timeout, Answer answer);

    // Has the grants' devices look for leases that nobody needs any more.
    void settle(const Grants& grants);
    // Wakes the requests that wait. Call it after any change of a device.
    void devices_changed();

    const pb::OpenStatistics& statistics() const { return statistics_; }

private:
    Pending begin(const std::vector<std::string>& addresses, const Grants& grants,
                  Clock::duration timeout, PendingRequest::Work work, Answer answer,
                  PendingRequest::Needs needs = PendingRequest::Needs::kAnyDeviceOfABundle);

    EventLoop& loop_;
    DeviceSet& devices_;
    std::vector<std::weak_ptr<PendingRequest>> pending_;
    pb::OpenStatistics statistics_ = no_opens();
};

// One device's part of each call, on that device's worker.
Outcome prepare_lease(LeaseBook& book, const LeaseRequest& request);
Outcome open_lease(LeaseBook& book, const LeaseRequest& request,
                   const std::vector<Credential>& credentials, LeaseBudget& budget,
                   bool keeps_records = true);
Outcome hand_back_lease(LeaseBook& book, const LeaseRequest& request,
                        const std::vector<Credential>& credentials,
                        const Result<ContextPtr>& context, const wire::Table& table, int table_fd,
                        int owners_fd = -1);

}  // namespace verbshare
