#include "plugin/metrics/pages.h"

#include <ctime>

namespace verbshare::plugin {
namespace {

constexpr const char* kMetricsType = "text/plain; version=0.0.4; charset=utf-8";

HttpResponse not_ready(const Error& why) {
    return {503, std::string("not ready: ") + why.message.c_str() + "\n"};
}

}  // namespace

Result<std::string> Pages::serve(const std::string& address) {
    const Result<> started = snapshots_.start([this](bool wanted) {
        if (wanted) take_snapshot();
        return std::chrono::hours(24);
    });
    return started ? http_.listen(address) : started.error();
}

HttpServer::Page Pages::get(std::string_view path, Clock::time_point asked) {
    const auto page = [](const HttpResponse& made) { return std::make_shared<HttpResponse>(made); };
    if (path == "/healthz") return page({200, "ok: the plugin's loop is running\n"});
    if (path != "/metrics" && path != "/readyz")
        return page({404, "no such page; there are /metrics, /healthz and /readyz\n"});
    if (const auto waiting = waiting_()) {
        // The other plugin has the node's series, and they must not be counted twice.
        if (path == "/metrics") return page({200, "", kMetricsType});
        return page(*waiting ? HttpResponse{200, "ok: waiting for another plugin to end\n"}
                             : not_ready(waiting->error()));
    }
    if (last_.asked < asked) {
        snapshots_.wake();
        return nullptr;
    }
    const Result<pb::Reply>& reply = last_.status;
    if (path == "/readyz") {
        const PluginReport plugin = report_();
        if (const auto ready = check_ready(plugin, reply); !ready)
            return page(not_ready(ready.error()));
        return page({200, "ok: the agent is ready; resources registered: " +
                              std::to_string(plugin.trouble.size()) + "\n"});
    }
    if (!last_.metrics) {
        last_.metrics =
            page({200, render_metrics(report_(), reply ? &reply->status() : nullptr, time(nullptr)),
                  kMetricsType});
    }
    return last_.metrics;
}

void Pages::take_snapshot() {
    rate_.sleep_and_spend();
    Snapshot snapshot{.asked = Clock::now(), .status = agent_.status()};
    on_loop(loop_, [&] {
        last_ = std::move(snapshot);
        http_.resume();
    });
}

}  // namespace verbshare::plugin
