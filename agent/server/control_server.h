#pragma once

#include <list>

#include "agent/server/listener.h"
#include "proto/control_channel.h"

namespace verbshare {

// Serves the control socket, which only the agent's own user can reach.
class ControlServer {
public:
    // What a handler may keep with a connection. It is dropped when the connection ends.
    struct Session {
        std::shared_ptr<void> pending;                // the call in progress
        std::shared_ptr<pb::PluginRequest> declared;  // by the plugin or the DRA driver
        uint64_t inventory_version = 0;               // the last that it was given
    };
    // Call it once, at once or later, and not after the session has been dropped.
    using Respond = std::function<void(Result<pb::Reply>)>;
    using Handler = std::function<void(const pb::Request&, Session&, Respond)>;

    // `successor` gets the whole connection of a TakeOverRequest, once that has been answered.
    ControlServer(EventLoop& loop, const StateDir& state, Handler handler,
                  std::function<void(Fd)> successor);

    Listener& listener() { return listener_; }

private:
    struct Connection {
        Fd socket;
        EventLoop::Subscription watch;
        std::string input;
        std::string output;
        bool busy = false;
        Session session;
    };
    using Place = std::list<Connection>::iterator;

    void await(Place connection);
    void receive(Place connection);
    void respond(Place connection, const Result<pb::Reply>& reply);
    void flush(Place connection);

    EventLoop& loop_;
    Handler handler_;
    std::function<void(Fd)> successor_;
    Listener listener_;
    std::list<Connection> connections_;
};

}  // namespace verbshare
