#include "plugin/http_server.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <charconv>

namespace verbshare::plugin {
namespace {

constexpr auto kPauseWithoutFds = std::chrono::milliseconds(100);

Result<Fd> listen_tcp(const HostAndPort& address) {
    const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (const int error = getaddrinfo(address.host.c_str(), address.port.c_str(), &hints, &found)) {
        return fail(EINVAL, gai_strerror(error));
    }
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned(found, freeaddrinfo);
    Fd fd(socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!fd) return fail(errno, describe_errno(errno));
    const int on = 1;
    const int off = 0;
    setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (found->ai_family == AF_INET6) {
        setsockopt(fd.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    }
    if (bind(fd.get(), found->ai_addr, found->ai_addrlen) != 0 || listen(fd.get(), 128) != 0) {
        return fail(errno, describe_errno(errno));
    }
    return fd;
}

Result<Fd> listen_anywhere(const std::string& port) {
    auto both = listen_tcp({"::", port});
    if (both || both.code() == EADDRINUSE) return both;
    return listen_tcp({"0.0.0.0", port});
}

HostAndPort describe(const sockaddr_storage& address, socklen_t size) {
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> port{};
    getnameinfo(reinterpret_cast<const sockaddr*>(&address), size, host.data(), host.size(),
                port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
    return {host.data(), port.data()};
}

const char* reason_phrase(int status) {
    switch (status) {
        case 200:
            return "OK";
        case 404:
            return "Not Found";
        case 405:
            return "Method Not Allowed";
        case 431:
            return "Request Header Fields Too Large";
        default:
            return "Service Unavailable";
    }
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

std::shared_ptr<const HttpResponse> text_response(int status, const std::string& line) {
    return std::make_shared<HttpResponse>(HttpResponse{status, line + "\n"});
}

Result<std::unique_ptr<HttpServer>> HttpServer::listen(EventLoop& loop, const std::string& address,
                                                       Handler handler) {
    const auto parsed = parse_address(address);
    if (!parsed) return parsed.error();
    auto listener = parsed->host.empty() ? listen_anywhere(parsed->port) : listen_tcp(*parsed);
    if (!listener) return listener.error().within("cannot listen at ", address);
    std::unique_ptr<HttpServer> server(
        new HttpServer(loop, std::move(*listener), std::move(handler)));
    server->watch_listener();
    return server;
}

std::string HttpServer::address() const {
    sockaddr_storage address{};
    socklen_t size = sizeof address;
    getsockname(listener_.get(), reinterpret_cast<sockaddr*>(&address), &size);
    const auto [host, port] = describe(address, size);
    return (address.ss_family == AF_INET6 ? "[" + host + "]" : host) + ":" + port;
}

void HttpServer::watch_listener() {
    auto watch = loop_.when_readable(listener_.get(), [this] { accept_client(); });
    accepting_ = watch ? *watch : loop_.after(kPauseWithoutFds, [this] { watch_listener(); });
}

void HttpServer::accept_client() {
    sockaddr_storage peer{};
    socklen_t size = sizeof peer;
    Fd socket(accept4(listener_.get(), reinterpret_cast<sockaddr*>(&peer), &size,
                      SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket) {
        if (errno == EMFILE || errno == ENFILE) {
            accepting_ = loop_.after(kPauseWithoutFds, [this] { watch_listener(); });
        }
        return;
    }
    if (clients_.size() >= kMaxClients) evict_one();
    const uint64_t id = ++last_id_;
    auto watch = loop_.when_readable(socket.get(), [this, id] { read_request(id); });
    if (!watch) return;
    clients_[id] = {.socket = std::move(socket),
                    .peer = describe(peer, size).host,
                    .watch = *watch,
                    .timeout = loop_.after(kClientTimeout, [this, id] { clients_.erase(id); })};
}

// The oldest connection of the peer that has the most, so that a flood cannot push out a probe.
void HttpServer::evict_one() {
    std::map<std::string_view, size_t> counts;
    for (const auto& [id, client] : clients_) {
        ++counts[client.peer];
    }
    clients_.erase(std::ranges::max_element(
        clients_, {}, [&](const auto& entry) { return counts[entry.second.peer]; }));
}

void HttpServer::read_request(uint64_t id) {
    Client& client = clients_.at(id);
    std::array<char, kMaxRequestSize> block;
    const ssize_t count =
        recv(client.socket.get(), block.data(), kMaxRequestSize - client.request.size(), 0);
    if (count < 0 && errno == EAGAIN) return;
    if (count <= 0) {
        clients_.erase(id);
        return;
    }
    client.request.append(block.data(), count);
    if (client.request.find("\r\n\r\n") == std::string::npos &&
        client.request.find("\n\n") == std::string::npos) {
        if (client.request.size() < kMaxRequestSize) return;
        return respond(id, text_response(431, "a request has at most " +
                                                  std::to_string(kMaxRequestSize) + " bytes"));
    }
    client.watch.reset();
    const std::string request = std::exchange(client.request, {});
    client.wants_body = !request.starts_with("HEAD ");
    if (client.wants_body && !request.starts_with("GET ")) {
        return respond(id, text_response(405, "use GET"));
    }
    const std::string_view target = std::string_view(request).substr(request.find(' ') + 1);
    handler_(target.substr(0, target.find_first_of(" ?\r\n")),
             [this, id](const auto& response) { respond(id, response); });
}

void HttpServer::respond(uint64_t id, const std::shared_ptr<const HttpResponse>& response) {
    const auto found = clients_.find(id);
    if (found == clients_.end()) return;
    Client& client = found->second;
    client.response = response;
    client.head = Text<255>("HTTP/1.1 ", response->status, " ", reason_phrase(response->status),
                            "\r\nContent-Type: ", response->content_type,
                            "\r\nContent-Length: ", response->body.size(),
                            "\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n")
                      .view();
    client.watch.reset();
    auto watch = loop_.when_writable(client.socket.get(), [this, id] { write_response(id); });
    if (watch) client.watch = *watch;  // or else it times out
}

void HttpServer::write_response(uint64_t id) {
    Client& client = clients_.at(id);
    const std::string_view head = client.head;
    const std::string_view body = client.wants_body ? std::string_view(client.response->body) : "";
    const bool in_head = client.sent < head.size();
    const std::string_view rest =
        in_head ? head.substr(client.sent) : body.substr(client.sent - head.size());
    const ssize_t count = send(client.socket.get(), rest.data(), rest.size(),
                               MSG_NOSIGNAL | (in_head && !body.empty() ? MSG_MORE : 0));
    if (count < 0 && errno == EAGAIN) return;
    if (count > 0) client.sent += count;
    if (count <= 0 || client.sent == head.size() + body.size()) clients_.erase(id);
}

}  // namespace verbshare::plugin
