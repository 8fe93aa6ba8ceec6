#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/host/event_loop.h"
#include "proto/control.pb.h"
#include "proto/state_dir.h"

namespace verbshare::plugin {

using ReplyHandler = std::function<void(const Result<pb::Reply>&)>;

// A connection to the agent that never blocks the loop.
class AgentConnection {
public:
    // `handler` gets each Reply, or an Error once the connection is of no more use. It may destroy
    // the connection.
    static Result<std::unique_ptr<AgentConnection>> connect(EventLoop& loop, const StateDir& state,
                                                            ReplyHandler handler);

    // Only after the Reply to the one before.
    void send(const pb::Request& request);

private:
    AgentConnection(EventLoop& loop, Fd socket, ReplyHandler handler)
        : loop_(loop), socket_(std::move(socket)), handler_(std::move(handler)) {}
    void write_some();
    void read_some();
    void watch();
    void deliver(const Result<pb::Reply>& reply);

    EventLoop& loop_;
    Fd socket_;
    ReplyHandler handler_;
    std::string unsent_;
    std::string received_;
    EventLoop::Subscription watch_;
};

// One call on a connection of its own. A Reply with an error arrives as that Error. ECONNREFUSED
// and ECONNRESET mean that the agent is away, and ETIME that it did not answer.
void ask_agent(EventLoop& loop, const StateDir& state, const pb::Request& request,
               Clock::duration timeout, const ReplyHandler& handler);

}  // namespace verbshare::plugin
