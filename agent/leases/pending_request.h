#pragma once

#include "agent/devices/device_set.h"

namespace verbshare {

// A request that has a part on each of several devices. It runs the parts side by side, runs one
// that must wait again when its device has changed, and answers once.
class PendingRequest {
public:
    using Work = std::function<Outcome(DeviceState&, const LeaseRequest&)>;
    // The opened leases in order of address, or the first error. EBUSY if a part still had to wait
    // at the timeout, and ETIMEDOUT if its device was still at work long after that.
    using Answer = std::function<void(const Result<std::vector<OpenedLease>>&)>;

    // A bundle promises what the node's NICs give without verbshare: one that is out of order does
    // not keep a process from the others.
    enum class Needs : uint8_t { kEveryDevice, kAnyDeviceOfABundle };

    PendingRequest(EventLoop& loop, DeviceSet& devices, const std::vector<std::string>& addresses,
                   const Grants& grants, Clock::duration timeout, Work work, Answer answer,
                   Needs needs);
    PendingRequest(const PendingRequest&) = delete;

    // Does whatever is possible now. It never answers before it returns.
    void advance();

private:
    struct Part {
        std::string address;
        LeaseRequest request;
        Outcome outcome;
        DeviceWorker::Queued job;  // while it runs, or waits for its turn
        uint64_t releases_seen = 0;
    };

    // When to look at the part again, if nothing else happens.
    Result<Clock::time_point> advance(Part& part);
    bool leave_out(Part& part);
    void run(Part& part, Device& device);
    void finish(Result<std::vector<OpenedLease>> result);

    EventLoop& loop_;
    DeviceSet& devices_;
    Clock::time_point deadline_;
    Work work_;
    Answer answer_;
    std::vector<Part> parts_;
    size_t may_leave_out_;   // so many more parts
    Clock::time_point due_;  // of the timer
    EventLoop::Subscription timer_;
};

}  // namespace verbshare
