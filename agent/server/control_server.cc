#include "agent/server/control_server.h"

#include <sys/socket.h>

#include "proto/problem.h"

namespace verbshare {

ControlServer::ControlServer(EventLoop& loop, const StateDir& state, Handler handler,
                             std::function<void(Fd)> successor)
    : loop_(loop),
      handler_(std::move(handler)),
      successor_(std::move(successor)),
      listener_(loop, state.control_socket(), SOCK_STREAM, 0600, {.accepted = [this](Fd socket) {
                    await(connections_.insert(connections_.end(), {.socket = std::move(socket)}));
                }}) {}

// For room to send the rest of a reply, or else for a request.
void ControlServer::await(Place connection) {
    connection->watch.reset();
    const int fd = connection->socket.get();
    auto watch = connection->busy ? loop_.when_writable(fd, [=, this] { flush(connection); })
                                  : loop_.when_readable(fd, [=, this] { receive(connection); });
    if (watch) connection->watch = std::move(*watch);
    if (!watch) connections_.erase(connection);
}

void ControlServer::receive(Place connection) {
    std::array<char, 65536> block;
    const ssize_t count = recv(connection->socket.get(), block.data(), block.size(), 0);
    if (count < 0 && errno == EAGAIN) return;
    if (count <= 0 || connection->busy) {
        connections_.erase(connection);
        return;
    }
    connection->input.append(block.data(), count);
    pb::Request request;
    auto whole = take_frame(connection->input, request);
    if (!whole) {
        const std::string refusal = frame(refusal_of(whole.error()));
        send(connection->socket.get(), refusal.data(), refusal.size(), MSG_NOSIGNAL);
        connections_.erase(connection);
    } else if (*whole && request.has_take_over()) {
        const std::string consent = frame(pb::Reply());
        send(connection->socket.get(), consent.data(), consent.size(), MSG_NOSIGNAL);
        connection->watch.reset();
        successor_(std::move(connection->socket));
        connections_.erase(connection);
    } else if (*whole) {
        connection->busy = true;
        connection->input.shrink_to_fit();
        handler_(request, connection->session, [this, connection](const Result<pb::Reply>& reply) {
            respond(connection, reply);
        });
    }
}

// The reply is sent from the loop, so that a handler never sees its connection go from under it.
void ControlServer::respond(Place connection, const Result<pb::Reply>& reply) {
    connection->output = reply ? frame(*reply) : frame(refusal_of(reply.error()));
    connection->watch = loop_.after({}, [this, connection] {
        connection->session.pending.reset();
        flush(connection);
    });
}

void ControlServer::flush(Place connection) {
    std::string& output = connection->output;
    const ssize_t sent = send(connection->socket.get(), output.data(), output.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) return static_cast<void>(connections_.erase(connection));
    if (sent > 0) output.erase(0, sent);
    connection->busy = !output.empty();
    if (output.empty()) output.shrink_to_fit();
    await(connection);
}

}  // namespace verbshare
