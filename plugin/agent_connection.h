#pragma once

#include <functional>
#include <string>

#include "base/host/event_loop.h"
#include "proto/control.pb.h"
#include "proto/state_dir.h"

namespace verbshare::plugin {

// A connection to the agent that never blocks the loop.
class AgentConnection {
public:
    // Gets each Reply, or an Error if the agent is away or did not answer. It may destroy the
    // connection, and after an Error it must.
    using Handler = std::function<void(const Result<pb::Reply>&)>;

    AgentConnection(EventLoop& loop, const StateDir& state, Handler handler);
    AgentConnection(const AgentConnection&) = delete;

    // Only after the Reply to the one before.
    void send(const pb::Request& request);
    void give_up_after(Clock::duration timeout);

private:
    void write_some();
    void read_some();
    void fail_soon(const Error& error);
    void deliver(const Result<pb::Reply>& reply);

    EventLoop& loop_;
    Handler handler_;
    Fd socket_;
    std::string unsent_;
    std::string received_;
    EventLoop::Subscription watch_;
    EventLoop::Subscription timeout_;
};

// One call on a connection of its own. `handler` must drop the subscription.
[[nodiscard]] EventLoop::Subscription ask_agent(EventLoop& loop, const StateDir& state,
                                                const pb::Request& request, Clock::duration timeout,
                                                AgentConnection::Handler handler);

}  // namespace verbshare::plugin
