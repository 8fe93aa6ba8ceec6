#pragma once

#include "base/host/files.h"
#include "plugin/allocation/owners.h"
#include "plugin/kubelet/rpc.h"
#include "plugin/pacing.h"
#include "proto/kubelet/pod_resources.pb.h"

namespace verbshare::plugin {

// Asks the kubelet's PodResources who has which units.
class PodLister {
public:
    PodLister(EventLoop& loop, Rpc& rpc, Path socket);

    // `receiver` gets null if PodResources was absent, slow or refused. Containers start without
    // it.
    [[nodiscard]] EventLoop::Subscription list(std::function<void(const Owners*)> receiver) {
        return lists_.ask(std::move(receiver));
    }

private:
    void fetch();
    void on_answer(const Result<v1::ListPodResourcesResponse>& answer, Clock::time_point asked);

    Rpc& rpc_;
    const Path socket_;
    PacedFetch<const Owners*> lists_;
    bool failing_ = false;
};

}  // namespace verbshare::plugin
