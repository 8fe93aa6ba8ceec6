#pragma once

#include <map>
#include <optional>
#include <vector>

#include "plugin/agent_connection.h"
#include "plugin/allocation/owners.h"
#include "plugin/pacing.h"

namespace verbshare::plugin {

// The standing connections to the agent. One tells it what the kubelet is doing, and the other
// waits for its inventory.
class AgentLink {
public:
    struct Events {
        // It has forgotten what it was told.
        std::function<void()> connected;
        std::function<void(const pb::Inventory&)> inventory;
        std::function<void()> trouble_changed;
    };

    AgentLink(EventLoop& loop, StateDir state, Clock::duration grace, Events events);

    // At the start, and when the agent's socket appears.
    void connect_now();
    // Each is dropped if the agent is away, or if a newer one comes before it is sent.
    void tell_registered(const std::vector<std::string>& resources);
    void tell_uses(pb::UseRequest uses);
    // For an agent that does not take a UseRequest.
    void tell_owners(const Owners& owners);

    // Whether an agent that is still there has sent an inventory.
    bool sends_inventory() const { return sends_inventory_; }
    // That it has been away for longer than the grace period, or is of another release.
    const Result<>& trouble() const { return trouble_; }

private:
    void connect();
    void tell(pb::Request request);
    void on_update_reply(const Result<pb::Reply>& reply);
    void on_inventory(const Result<pb::Reply>& reply);
    void ask_inventory();
    void send_next();
    void lose(const Error& cause);
    void start_grace();
    void set_trouble(const Result<>& trouble);

    EventLoop& loop_;
    const StateDir state_;
    const Clock::duration grace_;
    const Events events_;

    std::optional<AgentConnection> updates_;
    std::optional<AgentConnection> inventories_;
    std::map<pb::Request::CallCase, pb::Request> unsent_;
    bool awaiting_reply_ = false;
    bool answered_ = false;  // on these connections
    bool sends_inventory_ = false;
    Result<> trouble_;
    Backoff backoff_;
    EventLoop::Subscription retry_;
    EventLoop::Subscription grace_timer_;
};

}  // namespace verbshare::plugin
