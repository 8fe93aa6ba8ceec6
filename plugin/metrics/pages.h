#pragma once

#include "plugin/agent_connection.h"
#include "plugin/metrics/collectors.h"
#include "plugin/metrics/http_server.h"
#include "plugin/pacing.h"

namespace verbshare::plugin {

// /metrics, /healthz and /readyz. Asking for one changes nothing.
class Pages {
public:
    Pages(EventLoop& loop, StateDir state, std::function<PluginReport()> report);

    EventLoop::Subscription get(std::string_view path, const HttpServer::Respond& respond);

private:
    // One that is made from the agent's status.
    struct StatusPage {
        HttpResponse (*render)(const PluginReport&, const Result<pb::Reply>&);
        PacedFetch<std::shared_ptr<const HttpResponse>> clients;
        EventLoop::Subscription asking;
    };

    void refresh(StatusPage& page);

    EventLoop& loop_;
    const StateDir state_;
    std::function<PluginReport()> report_;
    StatusPage metrics_;
    StatusPage readiness_;
};

}  // namespace verbshare::plugin
