#pragma once

#include "agent/server/control_server.h"

namespace verbshare {

struct Agent;

// What each request of proto/control.proto does.
class ControlCalls {
public:
    using Session = ControlServer::Session;
    using Respond = ControlServer::Respond;

    explicit ControlCalls(Agent& agent) : the_(agent) {}

    void handle(const pb::Request& request, Session& session, const Respond& respond);

private:
    pb::Reply status() const;
    void send_inventory(const pb::InventoryRequest& request, Session& session,
                        const Respond& respond);
    void start(const pb::StartRequest& request, Session& session, const Respond& respond);
    void pause(const pb::PauseRequest& request, Session& session, const Respond& respond);
    void begin_run(const pb::RunRequest& request, Session& session, const Respond& respond);
    void end_run(const std::string& name, Session& session, const Respond& respond,
                 const Result<pb::Reply>& reply);
    bool is_managed_by_kubelet() const;

    Agent& the_;
    // What each has declared. Its session owns that, so it expires with the connection.
    std::weak_ptr<pb::PluginRequest> plugin_;
    std::weak_ptr<pb::PluginRequest> driver_;
};

}  // namespace verbshare
