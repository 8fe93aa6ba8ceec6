#pragma once

#include <microhttpd.h>

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "base/host/event_loop.h"

namespace verbshare::plugin {

struct HttpResponse {
    unsigned status = 200;
    std::string body;
    const char* content_type = "text/plain; charset=utf-8";
};

struct HostAndPort {
    std::string host;  // empty for every address
    std::string port;
};

// Takes HOST:PORT, [IPV6]:PORT or :PORT.
Result<HostAndPort> parse_address(std::string_view address);

// libmicrohttpd on the event loop, with one GET for each connection. Any pod can reach it, so all
// that a client can make it hold is bounded, and a slow client holds no thread. It must last until
// the process ends.
class HttpServer {
public:
    static constexpr unsigned kMaxClients = 64;
    static constexpr size_t kMaxRequestSize = 8192;
    static constexpr auto kClientTimeout = std::chrono::seconds(10);

    // Shared, so that a flood of requests holds one copy of an answer.
    using Page = std::shared_ptr<const HttpResponse>;
    // Null makes the client wait until resume(), when the handler is asked again.
    using Handler = std::function<Page(std::string_view path, Clock::time_point first_asked)>;

    HttpServer(EventLoop& loop, Handler handler) : loop_(loop), handler_(std::move(handler)) {}

    // Returns the address, with the port that was chosen if 0 was asked for.
    Result<std::string> listen(const std::string& address);
    void resume();

private:
    struct Client {
        MHD_Connection* connection;
        std::string peer;
        EventLoop::Subscription timeout;  // null once it is dropped
        std::optional<Clock::time_point> asked;
        bool waiting = false;  // its connection is suspended meanwhile
        Page page;
    };

    static void on_connection(void* server, MHD_Connection* connection, void**,
                              MHD_ConnectionNotificationCode change);
    static MHD_Result on_request(void* server, MHD_Connection* connection, const char* path,
                                 const char* method, const char*, const char*, size_t*, void**);
    Result<> start(const HostAndPort& address);
    void run();
    void evict_if_full();
    void stop_waiting(Client& client);
    void drop(Client& client);

    EventLoop& loop_;
    Handler handler_;
    MHD_Daemon* daemon_ = nullptr;
    std::list<Client> clients_;  // oldest first
    EventLoop::Subscription watch_;
    EventLoop::Subscription timer_;
};

}  // namespace verbshare::plugin
