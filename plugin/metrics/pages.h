#pragma once

#include "base/host/token_bucket.h"
#include "plugin/agent_link.h"
#include "plugin/metrics/collectors.h"
#include "plugin/metrics/http_server.h"

namespace verbshare::plugin {

// /metrics, /healthz and /readyz. Asking for one changes nothing.
class Pages {
public:
    // While another plugin serves the node, whether this one is ready. Otherwise nothing.
    using Waiting = std::function<std::optional<Result<>>()>;

    Pages(EventLoop& loop, const AgentLink& agent, std::function<PluginReport()> report,
          Waiting waiting)
        : loop_(loop), agent_(agent), report_(std::move(report)), waiting_(std::move(waiting)) {}

    // Returns the address, with the port that was chosen if 0 was asked for.
    Result<std::string> serve(const std::string& address);

private:
    // The agent's status, and its metrics once they have been asked for.
    struct Snapshot {
        Clock::time_point asked;
        Result<pb::Reply> status = pb::Reply();
        HttpServer::Page metrics;
    };

    HttpServer::Page get(std::string_view path, Clock::time_point asked);
    void take_snapshot();

    EventLoop& loop_;
    const AgentLink& agent_;
    const std::function<PluginReport()> report_;
    const Waiting waiting_;
    HttpServer http_{loop_, std::bind_front(&Pages::get, this)};
    Repeater snapshots_;
    TokenBucket rate_{4, 4};
    Snapshot last_;
};

}  // namespace verbshare::plugin
