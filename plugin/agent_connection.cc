#include "plugin/agent_connection.h"

#include "base/unix_socket.h"
#include "proto/control_channel.h"

namespace verbshare::plugin {

Result<std::unique_ptr<AgentConnection>> AgentConnection::connect(EventLoop& loop,
                                                                  const StateDir& state,
                                                                  ReplyHandler handler) {
    auto socket = connect_unix(state.control_socket().c_str(), SOCK_STREAM | SOCK_NONBLOCK);
    if (socket.code() == ENOENT || socket.code() == ECONNREFUSED) {
        return fail(ECONNREFUSED, "no agent runs on ", state.root)
            .with_fix("see the log of verbshare-agent on this node");
    }
    if (!socket) return socket.error();
    return std::unique_ptr<AgentConnection>(
        new AgentConnection(loop, std::move(*socket), std::move(handler)));
}

void AgentConnection::send(const pb::Request& request) {
    unsent_ = frame(request);
    write_some();
}

void AgentConnection::write_some() {
    const ssize_t sent = ::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
    if (sent >= 0) {
        unsent_.erase(0, sent);
    } else if (errno != EAGAIN) {
        unsent_.clear();  // reading will find that the agent has gone
    }
    watch();
}

void AgentConnection::watch() {
    watch_.reset();
    auto watch = unsent_.empty() ? loop_.when_readable(socket_.get(), [this] { read_some(); })
                                 : loop_.when_writable(socket_.get(), [this] { write_some(); });
    watch_ = watch ? *watch : loop_.after({}, [this, error = watch.error()] { deliver(error); });
}

void AgentConnection::read_some() {
    std::array<char, 16384> block;
    const ssize_t count = recv(socket_.get(), block.data(), block.size(), 0);
    if (count < 0 && errno == EAGAIN) return;
    if (count <= 0) return deliver(fail(ECONNRESET, "the agent went away").with_fix("see its log"));
    received_.append(block.data(), count);
    pb::Reply reply;
    const auto whole = take_frame(received_, reply);
    if (!whole) return deliver(whole.error());
    if (*whole) deliver(std::move(reply));
}

void AgentConnection::deliver(const Result<pb::Reply>& reply) {
    const ReplyHandler kept_while_it_runs = handler_;
    kept_while_it_runs(reply);
}

void ask_agent(EventLoop& loop, const StateDir& state, const pb::Request& request,
               Clock::duration timeout, const ReplyHandler& handler) {
    // Its own callbacks keep it, until the first of them runs.
    struct Pending {
        std::unique_ptr<AgentConnection> connection;
        EventLoop::Subscription timer;
    };
    const auto pending = std::make_shared<Pending>();
    const auto finish = [pending, handler](const Result<pb::Reply>& reply) {
        *pending = {};
        if (reply && reply->error() != 0) return handler(fail(reply->error(), reply->message()));
        handler(reply);
    };
    auto connection = AgentConnection::connect(loop, state, finish);
    if (!connection) return loop.post([finish, error = connection.error()] { finish(error); });
    pending->connection = std::move(*connection);
    pending->timer = loop.after(timeout, [finish] {
        finish(fail(ETIME, "the agent did not answer in time").with_fix("see its log"));
    });
    pending->connection->send(request);
}

}  // namespace verbshare::plugin
