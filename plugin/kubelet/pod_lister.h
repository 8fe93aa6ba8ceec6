#pragma once

#include <memory>
#include <mutex>

#include "base/host/files.h"
#include "base/host/token_bucket.h"
#include "plugin/allocation/owners.h"

namespace verbshare::plugin {

// Asks the kubelet's PodResources who has which units. Any thread but the loop's may use it.
class PodLister {
public:
    explicit PodLister(Path socket) : socket_(std::move(socket)) {}

    // Null if PodResources was absent, slow or refused. Containers start without it. Callers that
    // wait together share a list, but never one that was asked for before they came.
    std::shared_ptr<const Owners> list();
    // Those of which the kubelet counts a Healthy unit.
    Result<std::set<std::string>> allocatable_resources() const;

private:
    const Path socket_;
    std::mutex mutex_;
    // Half of the kubelet's limit of 100 a second, which all its clients share.
    TokenBucket rate_{50, 4};
    Clock::time_point last_asked_;
    std::shared_ptr<const Owners> last_ = std::make_shared<Owners>();
};

}  // namespace verbshare::plugin
