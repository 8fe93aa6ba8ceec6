#include "proto/control_channel.h"

#include <poll.h>

#include <cstring>

#include "base/unix_socket.h"
#include "proto/problem.h"

namespace verbshare {
namespace {

using Deadline = std::chrono::steady_clock::time_point;

Result<> wait_for(int socket, short events, Deadline deadline) {
    while (true) {
        const auto left =
            std::chrono::ceil<std::chrono::milliseconds>(deadline - Deadline::clock::now());
        if (left.count() <= 0)
            return fail(ETIME, "the agent did not answer in time").with_fix("see its log");
        pollfd waited{socket, events};
        if (poll(&waited, 1, static_cast<int>(left.count())) > 0) return {};
    }
}

Error agent_gone() {
    return fail(ECONNRESET, "the agent went away before it answered").with_fix("see its log");
}

}  // namespace

std::string frame(const google::protobuf::MessageLite& message) {
    const auto size = static_cast<uint32_t>(message.ByteSizeLong());
    std::string bytes(reinterpret_cast<const char*>(&size), sizeof size);
    message.AppendToString(&bytes);
    return bytes;
}

Result<bool> take_frame(std::string& buffer, google::protobuf::MessageLite& message) {
    uint32_t size = 0;
    if (buffer.size() < sizeof size) return false;
    memcpy(&size, buffer.data(), sizeof size);
    if (size > kMaxControlMessageSize) {
        return fail(EMSGSIZE, "a control message has at most ", kMaxControlMessageSize,
                    " bytes, not ", size);
    }
    if (buffer.size() < sizeof size + size) return false;
    if (!message.ParseFromArray(buffer.data() + sizeof size, static_cast<int>(size))) {
        return fail(EPROTO, "the control message is malformed").with_fix("use verbsharectl");
    }
    buffer.erase(0, sizeof size + size);
    return true;
}

Result<ControlClient> ControlClient::connect(const StateDir& state) {
    auto socket = connect_unix(state.control_socket().c_str(), SOCK_STREAM | SOCK_NONBLOCK);
    if (socket) return ControlClient(std::move(*socket));
    if (socket.code() == ENOENT || socket.code() == ECONNREFUSED) {
        return fail(ECONNREFUSED, "no agent runs on ", state.root)
            .with_fix("start verbshare-agent, or pass its --state-dir");
    }
    if (socket.code() == EACCES) {
        return socket.error().with_fix("run this as the agent's user");
    }
    return socket.error();
}

Result<pb::Reply> ControlClient::call(const pb::Request& request,
                                      std::chrono::milliseconds timeout) {
    const Deadline deadline = Deadline::clock::now() + timeout;
    const std::string bytes = frame(request);
    for (std::string_view unsent = bytes; !unsent.empty();) {
        const ssize_t sent = send(fd(), unsent.data(), unsent.size(), MSG_NOSIGNAL);
        if (sent >= 0) {
            unsent.remove_prefix(sent);
        } else if (errno != EAGAIN) {
            return agent_gone();
        } else if (auto ready = wait_for(fd(), POLLOUT, deadline); !ready) {
            return ready.error();
        }
    }

    std::string received;
    std::array<char, 16384> block;
    pb::Reply reply;
    while (true) {
        if (auto ready = wait_for(fd(), POLLIN, deadline); !ready) return ready.error();
        const ssize_t count = recv(fd(), block.data(), block.size(), 0);
        if (count <= 0) return agent_gone();
        received.append(block.data(), count);
        auto whole = take_frame(received, reply);
        if (!whole) return whole.error();
        if (*whole) break;
    }
    if (reply.error() != 0) return error_of(reply);
    return reply;
}

Result<pb::Reply> call_agent(const StateDir& state, const pb::Request& request,
                             std::chrono::milliseconds timeout) {
    auto client = ControlClient::connect(state);
    if (!client) return client.error();
    return client->call(request, timeout);
}

}  // namespace verbshare
