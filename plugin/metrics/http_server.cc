#include "plugin/metrics/http_server.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <charconv>
#include <map>

namespace verbshare::plugin {
namespace {

std::string host_of(const sockaddr* address) {
    std::array<char, NI_MAXHOST> host{};
    getnameinfo(address, sizeof(sockaddr_in6), host.data(), host.size(), nullptr, 0,
                NI_NUMERICHOST);
    return host.data();
}

MHD_Result send_page(MHD_Connection* connection, const HttpResponse& page) {
    MHD_Response* response = MHD_create_response_from_buffer(
        page.body.size(), const_cast<char*>(page.body.data()), MHD_RESPMEM_PERSISTENT);
    if (response == nullptr) return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, page.content_type);
    MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    const MHD_Result queued = MHD_queue_response(connection, page.status, response);
    MHD_destroy_response(response);
    return queued;
}

}  // namespace

Result<HostAndPort> parse_address(std::string_view address) {
    const size_t colon = address.rfind(':');
    if (colon != std::string_view::npos) {
        std::string_view host = address.substr(0, colon);
        const std::string_view port = address.substr(colon + 1);
        const bool bracketed = host.starts_with('[') && host.ends_with(']');
        if (bracketed) host = host.substr(1, host.size() - 2);
        uint16_t number = 0;
        const auto [end, error] = std::from_chars(port.begin(), port.end(), number);
        if (error == std::errc() && end == port.end() &&
            (bracketed || host.find(':') == std::string_view::npos)) {
            return HostAndPort{std::string(host), std::string(port)};
        }
    }
    return fail(EINVAL, "'", address, "' is not HOST:PORT")
        .with_fix("write 127.0.0.1:9477, [::1]:9477, or ", ":9477 for every address");
}

Result<std::string> HttpServer::listen(const std::string& address) {
    const auto parsed = parse_address(address);
    if (!parsed) return parsed.error();
    Result<> started = start({parsed->host.empty() ? "::" : parsed->host, parsed->port});
    // A node may have no IPv6.
    if (!started && parsed->host.empty()) started = start({"0.0.0.0", parsed->port});
    if (!started) return started.error().within("cannot listen at ", address);
    auto watch = loop_.when_readable(
        MHD_get_daemon_info(daemon_, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, [this] { run(); });
    if (!watch) return watch.error();
    watch_ = *watch;
    return address.substr(0, address.rfind(':') + 1) +
           std::to_string(MHD_get_daemon_info(daemon_, MHD_DAEMON_INFO_BIND_PORT)->port);
}

Result<> HttpServer::start(const HostAndPort& address) {
    const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (const int error = getaddrinfo(address.host.c_str(), address.port.c_str(), &hints, &found))
        return fail(EINVAL, gai_strerror(error));
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned(found, freeaddrinfo);
    const unsigned family = found->ai_family == AF_INET6 ? MHD_USE_DUAL_STACK : MHD_NO_FLAG;
    // Its own limit on connections leaves room for those that are dropped but not yet closed.
    daemon_ = MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | family, 0, nullptr,
                               nullptr, on_request, this,                            //
                               MHD_OPTION_SOCK_ADDR, found->ai_addr,                 //
                               MHD_OPTION_NOTIFY_CONNECTION, on_connection, this,    //
                               MHD_OPTION_CONNECTION_LIMIT, 2 * kMaxClients,         //
                               MHD_OPTION_CONNECTION_MEMORY_LIMIT, kMaxRequestSize,  //
                               MHD_OPTION_END);
    return daemon_ != nullptr ? Result<>() : fail(errno, describe_errno(errno));
}

void HttpServer::resume() {
    for (Client& client : clients_) {
        stop_waiting(client);
    }
}

void HttpServer::run() {
    MHD_run(daemon_);
    MHD_UNSIGNED_LONG_LONG wait_ms = 0;
    const bool has_more = MHD_get_timeout(daemon_, &wait_ms) == MHD_YES;
    timer_ =
        has_more ? loop_.after(std::chrono::milliseconds(wait_ms), [this] { run(); }) : nullptr;
}

void HttpServer::on_connection(void* server, MHD_Connection* connection, void**,
                               MHD_ConnectionNotificationCode change) {
    auto& self = *static_cast<HttpServer*>(server);
    if (change == MHD_CONNECTION_NOTIFY_CLOSED) {
        self.clients_.remove_if([&](const Client& each) { return each.connection == connection; });
        return;
    }
    self.evict_if_full();
    const auto* peer = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS);
    Client& client = self.clients_.emplace_back(Client{connection, host_of(peer->client_addr)});
    // The library's own timeout starts again with each byte.
    client.timeout = self.loop_.after(kClientTimeout, [&self, &client] { self.drop(client); });
}

MHD_Result HttpServer::on_request(void* server, MHD_Connection* connection, const char* path,
                                  const char* method, const char*, const char*, size_t*, void**) {
    static const HttpResponse kWrongMethod{405, "use GET\n"};
    auto& self = *static_cast<HttpServer*>(server);
    const auto client = std::ranges::find(self.clients_, connection, &Client::connection);
    if (!client->timeout) return MHD_NO;
    if (method != std::string_view("GET") && method != std::string_view("HEAD")) {
        return send_page(connection, kWrongMethod);
    }
    // This is called again once the connection is resumed.
    if (!client->asked) client->asked = Clock::now();
    client->page = self.handler_(path, *client->asked);
    if (client->page) return send_page(connection, *client->page);
    client->waiting = true;
    MHD_suspend_connection(connection);
    return MHD_YES;
}

// The oldest connection of the peer that has the most goes, so that a flood cannot push out a
// probe.
void HttpServer::evict_if_full() {
    std::vector<Client*> live;
    std::map<std::string_view, size_t> counts;
    for (Client& client : clients_) {
        if (!client.timeout) continue;
        live.push_back(&client);
        ++counts[client.peer];
    }
    if (live.size() < kMaxClients) return;
    drop(**std::ranges::max_element(live, {},
                                    [&](const Client* each) { return counts[each->peer]; }));
}

void HttpServer::stop_waiting(Client& client) {
    if (!std::exchange(client.waiting, false)) return;
    MHD_resume_connection(client.connection);
    timer_ = loop_.after({}, [this] { run(); });
}

// The library sees the end of the stream, and closes the connection.
void HttpServer::drop(Client& client) {
    const auto* socket =
        MHD_get_connection_info(client.connection, MHD_CONNECTION_INFO_CONNECTION_FD);
    shutdown(socket->connect_fd, SHUT_RDWR);
    client.timeout.reset();
    stop_waiting(client);
}

}  // namespace verbshare::plugin
