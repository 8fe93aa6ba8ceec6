#pragma once

#include <memory>

#include "plugin/agent_link.h"
#include "plugin/grant_writer.h"
#include "plugin/owners.h"
#include "plugin/pacing.h"
#include "plugin/rpc.h"

namespace verbshare::plugin {

// Null if PodResources was absent, slow or refused. Nothing but names and hints rests on it.
using OwnersList = std::shared_ptr<const Owners>;

// Asks the kubelet's PodResources who has which units, and keeps the agent told.
class PodLister {
public:
    PodLister(EventLoop& loop, Rpc& rpc, Path socket, StateDir state, GrantWriter& grants,
              AgentLink& agent);

    void list(std::function<void(const OwnersList&)> receiver) { lists_.ask(std::move(receiver)); }

    // Passes on a list, unless a newer one has been.
    void tell_agent(const OwnersList& owners);

    // The kubelet never says that a pod has gone, so the agent is sent a list at intervals for as
    // long as the node has any unit in use. These start that, at once or after one interval.
    void follow_now();
    void follow();

private:
    void fetch(const std::function<void(const OwnersList&)>& receiver);
    OwnersList read_answer(const Result<std::string>& answer, int64_t listed_unix_nanos);
    void follow_if_agent_is_busy();

    EventLoop& loop_;
    Rpc& rpc_;
    Path socket_;
    StateDir state_;
    GrantWriter& grants_;
    AgentLink& agent_;
    PacedFetch<OwnersList> lists_;
    bool failing_ = false;
    int64_t told_unix_nanos_ = 0;
    EventLoop::Subscription timer_;
};

}  // namespace verbshare::plugin
