#include "plugin/metrics/pages.h"

#include <ctime>

namespace verbshare::plugin {
namespace {

// However many clients ask for a page, the agent is asked for its status no more often than this.
constexpr auto kStatusInterval = std::chrono::milliseconds(250);
constexpr auto kStatusTimeout = std::chrono::seconds(3);

HttpResponse metrics_page(const PluginReport& plugin, const Result<pb::Reply>& reply) {
    const pb::Status* agent = reply && reply->has_status() ? &reply->status() : nullptr;
    return {.body = render_metrics(plugin, agent, time(nullptr)),
            .content_type = "text/plain; version=0.0.4; charset=utf-8"};
}

HttpResponse readiness_page(const PluginReport& plugin, const Result<pb::Reply>& reply) {
    if (const auto ready = check_ready(plugin, reply); !ready) {
        return {503, std::string("not ready: ") + ready.error().message.c_str() + "\n"};
    }
    return {200, "ok: the agent is ready; resources registered: " +
                     std::to_string(plugin.trouble.size()) + "\n"};
}

}  // namespace

Pages::Pages(EventLoop& loop, StateDir state, std::function<PluginReport()> report)
    : loop_(loop),
      state_(std::move(state)),
      report_(std::move(report)),
      metrics_{metrics_page, {loop, kStatusInterval, [this] { refresh(metrics_); }}},
      readiness_{readiness_page, {loop, kStatusInterval, [this] { refresh(readiness_); }}} {}

EventLoop::Subscription Pages::get(std::string_view path, const HttpServer::Respond& respond) {
    if (path == "/metrics") return metrics_.clients.ask(respond);
    if (path == "/readyz") return readiness_.clients.ask(respond);
    respond(std::make_shared<HttpResponse>(
        path == "/healthz"
            ? HttpResponse{200, "ok: the plugin's loop is running\n"}
            : HttpResponse{404, "no such page; there are /metrics, /healthz and /readyz\n"}));
    return nullptr;
}

void Pages::refresh(StatusPage& page) {
    pb::Request request;
    request.mutable_status();
    page.asking =
        ask_agent(loop_, state_, request, kStatusTimeout, [this, &page](const auto& reply) {
            page.asking.reset();
            page.clients.deliver(std::make_shared<HttpResponse>(page.render(report_(), reply)));
        });
}

}  // namespace verbshare::plugin
