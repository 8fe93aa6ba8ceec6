#pragma once

#include "agent/control/control_server.h"

namespace verbshare {

class Agent;

// What each request of proto/control.proto does.
class ControlCalls {
public:
    using Session = ControlServer::Session;
    using Respond = ControlServer::Respond;

    explicit ControlCalls(Agent& agent) : agent_(agent) {}

    void handle(const pb::Request& request, Session& session, const Respond& respond);

private:
    void start(const pb::StartRequest& request, Session& session, const Respond& respond);
    Result<> set_owners(const pb::OwnersRequest& request);
    void pause(const pb::PauseRequest& request, Session& session, const Respond& respond);
    void run(const pb::RunRequest& request, Session& session, const Respond& respond);

    // Calls `next` once `condition` holds, or once `limit` has passed.
    void await(Session& session, const std::function<bool()>& condition, Clock::duration limit,
               const std::function<void()>& next);
    // Has every device with a lease settled and audited, and calls `next` when they are done or
    // late.
    void refresh(Session& session, Clock::duration limit, std::function<void()> next);
    pb::Reply status();

    Agent& agent_;
    // A plugin's session owns what it declared.
    std::weak_ptr<pb::PluginRequest> plugin_;
};

}  // namespace verbshare
