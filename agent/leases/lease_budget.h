#pragma once

#include <mutex>

#include "base/host/token_bucket.h"

namespace verbshare {

// How fast one grant may have leases made, since that work holds up the device's other grants. It
// is spent on the device's thread, where the work is done, whether or not the pod waits for it.
class LeaseBudget {
public:
    // A fresh lease costs its pages and kLeaseCost more, up to a quarter of the burst.
    static constexpr int kPagesPerSecond = 500;
    static constexpr int kPageBurst = 4096;
    static constexpr int kLeaseCost = 16;

    // Zero while a lease may be made.
    Clock::duration wait() const {
        const std::lock_guard lock(mutex_);
        return pages_.wait(Clock::now());
    }

    void pay_for_lease(size_t units) {
        const std::lock_guard lock(mutex_);
        pages_.spend(std::min<int64_t>(kLeaseCost + units, kPageBurst / 4), Clock::now());
    }

private:
    mutable std::mutex mutex_;
    TokenBucket pages_{kPagesPerSecond, kPageBurst};
};

}  // namespace verbshare
