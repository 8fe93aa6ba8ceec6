#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "plugin/backoff.h"
#include "plugin/threads.h"
#include "proto/control_channel.h"

namespace verbshare::plugin {

// The plugin's calls to the agent. Those that wait for an answer are not for the loop.
class AgentLink {
public:
    // Gets each inventory, or why the agent is away. One of an older release counts as away.
    using Listener = std::function<void(const Result<pb::Inventory>&)>;

    explicit AgentLink(StateDir state) : state_(std::move(state)) {}

    // Calls `listener` on a thread of its own.
    Result<> listen(Listener listener);
    // When the agent's socket appears. It does not wait.
    void connect_now() { listening_.wake(); }

    // For one thread. The agent forgets it when it restarts, and one that is away misses it.
    void tell(const pb::Request& request);
    Result<pb::Reply> status() const;
    // Until the deadline, it waits for an agent that is away, and asks again if the agent dies.
    Result<> prepare_lease(const std::vector<std::string>& grants, Clock::time_point deadline);
    bool is_preparing() const { return preparing_ > 0; }

private:
    Result<> ask_for_lease(const std::vector<std::string>& grants,
                           Clock::time_point deadline) const;
    Error read_inventories(const Listener& listener);
    Error explain(const Error& error) const;

    const StateDir state_;
    Repeater listening_;
    Backoff backoff_;
    std::atomic<bool> agent_is_older_ = false;
    std::atomic<int> preparing_ = 0;
    std::optional<ControlClient> telling_;
};

}  // namespace verbshare::plugin
