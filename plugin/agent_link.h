#pragma once

#include <optional>
#include <vector>

#include "plugin/agent_connection.h"
#include "plugin/pacing.h"

namespace verbshare::plugin {

// The standing connection to the agent. It tells the agent what the kubelet is doing, and the
// plugin whether the agent is there.
class AgentLink {
public:
    struct Events {
        std::function<void()> connected;
        // long_gone() has changed.
        std::function<void()> health_changed;
    };

    AgentLink(EventLoop& loop, StateDir state, Clock::duration grace, Events events);

    // At the start, and when the agent's socket appears.
    void connect_now();

    // Whether the agent has been away for longer than the grace period.
    bool long_gone() const { return long_gone_; }

    void set_registered(const std::vector<std::string>& resources);
    // Dropped if the agent is away, or if a newer list comes before this one is sent.
    void send_owners(pb::Request owners);

private:
    void connect();
    void on_reply(const Result<pb::Reply>& reply);
    void send_next();
    void start_grace();

    EventLoop& loop_;
    StateDir state_;
    Clock::duration grace_;
    Events events_;

    std::unique_ptr<AgentConnection> connection_;
    bool answered_ = false;  // on this connection
    bool awaiting_reply_ = false;
    bool long_gone_ = false;
    pb::Request registered_;
    bool registered_sent_ = false;
    std::optional<pb::Request> owners_;
    Backoff backoff_;
    EventLoop::Subscription retry_;
    EventLoop::Subscription grace_timer_;
};

}  // namespace verbshare::plugin
