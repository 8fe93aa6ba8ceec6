#include "plugin/agent_connection.h"

#include "base/unix_socket.h"
#include "proto/control_channel.h"

namespace verbshare::plugin {
namespace {

constexpr const char* kSeeAgentLog = "see the log of verbshare-agent on this node";

}  // namespace

AgentConnection::AgentConnection(EventLoop& loop, const StateDir& state, Handler handler)
    : loop_(loop), handler_(std::move(handler)) {
    auto socket = connect_unix(state.control_socket().c_str(), SOCK_STREAM | SOCK_NONBLOCK);
    if (socket) {
        socket_ = std::move(*socket);
    } else if (socket.code() == ENOENT || socket.code() == ECONNREFUSED) {
        fail_soon(fail(ECONNREFUSED, "no agent runs on ", state.root).with_fix(kSeeAgentLog));
    } else {
        fail_soon(socket.error());
    }
}

void AgentConnection::send(const pb::Request& request) {
    unsent_ = frame(request);
    if (socket_) write_some();
}

void AgentConnection::give_up_after(Clock::duration timeout) {
    timeout_ = loop_.after(timeout, [this] {
        deliver(fail(ETIME, "the agent did not answer in time").with_fix(kSeeAgentLog));
    });
}

void AgentConnection::write_some() {
    const ssize_t sent = ::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) return fail_soon(fail_errno("cannot reach the agent"));
    unsent_.erase(0, std::max<ssize_t>(sent, 0));
    watch_.reset();
    auto watch = unsent_.empty() ? loop_.when_readable(socket_.get(), [this] { read_some(); })
                                 : loop_.when_writable(socket_.get(), [this] { write_some(); });
    if (!watch) return fail_soon(watch.error());
    watch_ = *watch;
}

void AgentConnection::read_some() {
    std::array<char, 16384> block;
    const ssize_t count = recv(socket_.get(), block.data(), block.size(), 0);
    if (count < 0 && errno == EAGAIN) return;
    if (count <= 0) return deliver(fail(ECONNRESET, "the agent went away").with_fix(kSeeAgentLog));
    received_.append(block.data(), count);
    pb::Reply reply;
    const auto whole = take_frame(received_, reply);
    if (!whole) return deliver(whole.error());
    if (*whole) deliver(std::move(reply));
}

void AgentConnection::fail_soon(const Error& error) {
    watch_ = loop_.after({}, [this, error] { deliver(error); });
}

void AgentConnection::deliver(const Result<pb::Reply>& reply) {
    const Handler kept_while_it_runs = handler_;
    kept_while_it_runs(reply);
}

EventLoop::Subscription ask_agent(EventLoop& loop, const StateDir& state,
                                  const pb::Request& request, Clock::duration timeout,
                                  AgentConnection::Handler handler) {
    auto connection = std::make_shared<AgentConnection>(loop, state, std::move(handler));
    connection->send(request);
    connection->give_up_after(timeout);
    return connection;
}

}  // namespace verbshare::plugin
