#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "base/host/event_loop.h"

namespace verbshare::plugin {

struct HttpResponse {
    int status = 200;
    std::string body;
    std::string content_type = "text/plain; charset=utf-8";
};

struct HostAndPort {
    std::string host;  // empty for every address
    std::string port;
};

// Takes HOST:PORT, [IPV6]:PORT or :PORT.
Result<HostAndPort> parse_address(std::string_view address);

// Answers one GET on each connection, on the loop. Any pod can reach it, so all that a client can
// make it hold is bounded. (prometheus-cpp's server has no probes, and its threads poll.)
class HttpServer {
public:
    static constexpr size_t kMaxClients = 64;
    static constexpr size_t kMaxRequestSize = 8192;
    static constexpr auto kClientTimeout = std::chrono::seconds(10);

    // Shared, so that a flood of requests holds one copy of an answer.
    using Respond = std::function<void(const std::shared_ptr<const HttpResponse>&)>;
    using Handler = std::function<void(std::string_view path, Respond)>;

    static Result<std::unique_ptr<HttpServer>> listen(EventLoop& loop, const std::string& address,
                                                      Handler handler);

    // With the port that was chosen, if 0 was asked for.
    std::string address() const;

private:
    struct Client {
        Fd socket;
        std::string peer;
        std::string request;
        std::string head;
        std::shared_ptr<const HttpResponse> response;
        bool wants_body = true;
        size_t sent = 0;
        EventLoop::Subscription watch;
        EventLoop::Subscription timeout;
    };

    HttpServer(EventLoop& loop, Fd listener, Handler handler)
        : loop_(loop), listener_(std::move(listener)), handler_(std::move(handler)) {}
    void watch_listener();
    void accept_client();
    void evict_one();
    void read_request(uint64_t id);
    void respond(uint64_t id, const std::shared_ptr<const HttpResponse>& response);
    void write_response(uint64_t id);

    EventLoop& loop_;
    Fd listener_;
    Handler handler_;
    EventLoop::Subscription accepting_;
    uint64_t last_id_ = 0;
    std::map<uint64_t, Client> clients_;  // oldest first
};

std::shared_ptr<const HttpResponse> text_response(int status, const std::string& line);

}  // namespace verbshare::plugin
