#pragma once

#include "plugin/agent_connection.h"
#include "plugin/http_server.h"
#include "plugin/metrics.h"
#include "plugin/pacing.h"

namespace verbshare::plugin {

// Answers /metrics, /healthz and /readyz.
class Monitor {
public:
    Monitor(EventLoop& loop, StateDir state, std::function<KubeletReport()> report);

    void handle(std::string_view path, const HttpServer::Respond& respond);

private:
    using Page = PacedFetch<std::shared_ptr<const HttpResponse>>;
    using Render = std::shared_ptr<const HttpResponse> (*)(const KubeletReport&,
                                                           const Result<pb::Reply>&);

    Page::Fetch with_status(Render render);

    EventLoop& loop_;
    StateDir state_;
    std::function<KubeletReport()> report_;
    Page metrics_;
    Page readiness_;
};

}  // namespace verbshare::plugin
