#include "tests/support/raw_client.h"

#include <poll.h>

#include "base/unix_socket.h"
#include "tests/support/checks.h"

namespace verbshare::test {

RawClient::RawClient(const Path& grant)
    : grant_(grant), record_(must(open_file((grant / wire::kRecordFile).c_str(), O_RDONLY))) {
    reconnect();
}

void RawClient::reconnect() {
    const Path path = grant_ / wire::kSocketFile;
    const bool connected = eventually([&] {
        auto socket = connect_unix(path.c_str(), SOCK_SEQPACKET);
        if (socket) socket_ = std::move(*socket);
        return !!socket;
    });
    if (!connected) throw std::runtime_error("no agent listens on " + path.native());
}

void RawClient::send(std::span<const std::byte> bytes, const std::vector<int>& fds) const {
    must(send_message(socket(), bytes, fds));
}

void RawClient::send(const wire::Request& request, const std::vector<int>& fds) const {
    send(bytes_of(request), fds);
}

Result<std::vector<Fd>> RawClient::receive() const {
    pollfd readable{socket(), POLLIN};
    if (poll(&readable, 1, 60000) != 1) return fail(ETIME, "the agent did not answer");
    std::array<std::byte, wire::kMaxMessageSize> bytes{};
    auto message = receive_message(socket(), bytes);
    if (message.code() == ECONNRESET) message = receive_message(socket(), bytes);
    if (!message) return message.error();
    if (message->size == 0) return fail(ECONNRESET, "the agent hung up");
    const auto reply = wire::parse_reply({bytes.data(), message->size}, message->fd_count);
    if (!reply) return reply.error();
    return std::vector<Fd>(std::make_move_iterator(message->fds.begin()),
                           std::make_move_iterator(message->fds.begin() + message->fd_count));
}

}  // namespace verbshare::test
