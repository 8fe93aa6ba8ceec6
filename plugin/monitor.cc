#include "plugin/monitor.h"

#include <ctime>

namespace verbshare::plugin {
namespace {

using namespace std::chrono_literals;

// However many clients ask for a page, the agent is asked for its status no more often than this.
constexpr auto kStatusInterval = 250ms;
constexpr auto kStatusTimeout = 3s;

std::shared_ptr<const HttpResponse> metrics_page(const KubeletReport& kubelet,
                                                 const Result<pb::Reply>& reply) {
    return std::make_shared<HttpResponse>(HttpResponse{
        .body = render_metrics(kubelet, reply ? &reply->status() : nullptr, time(nullptr)),
        .content_type = "text/plain; version=0.0.4; charset=utf-8"});
}

std::shared_ptr<const HttpResponse> readiness_page(const KubeletReport& kubelet,
                                                   const Result<pb::Reply>& reply) {
    if (const auto ready = check_ready(kubelet, reply); !ready) {
        return text_response(503, std::string("not ready: ") + ready.error().message.c_str());
    }
    return text_response(200, "ok: the agent is ready; resources registered: " +
                                  std::to_string(kubelet.trouble.size()));
}

}  // namespace

Monitor::Monitor(EventLoop& loop, StateDir state, std::function<KubeletReport()> report)
    : loop_(loop),
      state_(std::move(state)),
      report_(std::move(report)),
      metrics_(loop, kStatusInterval, with_status(metrics_page)),
      readiness_(loop, kStatusInterval, with_status(readiness_page)) {}

void Monitor::handle(std::string_view path, const HttpServer::Respond& respond) {
    if (path == "/metrics") return metrics_.ask(respond);
    if (path == "/readyz") return readiness_.ask(respond);
    if (path == "/healthz") return respond(text_response(200, "ok: the plugin's loop is running"));
    respond(text_response(404, "no such page; there are /metrics, /healthz and /readyz"));
}

Monitor::Page::Fetch Monitor::with_status(Render render) {
    return [this, render](const Page::Receiver& receiver) {
        pb::Request request;
        request.mutable_status();
        ask_agent(
            loop_, state_, request, kStatusTimeout,
            [this, render, receiver](const auto& reply) { receiver(render(report_(), reply)); });
    };
}

}  // namespace verbshare::plugin
