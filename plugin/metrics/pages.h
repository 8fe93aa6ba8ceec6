#pragma once

#include "base/host/token_bucket.h"
#include "plugin/agent_link.h"
#include "plugin/metrics/collectors.h"
#include "plugin/metrics/http_server.h"

namespace verbshare::plugin {

// /metrics, /healthz and /readyz. Asking for one changes nothing.
class Pages {
public:
    Pages(EventLoop& loop, const AgentLink& agent, std::function<PluginReport()> report)
        : loop_(loop), agent_(agent), report_(std::move(report)) {}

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
    HttpServer http_{loop_, std::bind_front(&Pages::get, this)};
    Repeater snapshots_;
    TokenBucket rate_{4, 4};
    Snapshot last_;
};

}  // namespace verbshare::plugin
