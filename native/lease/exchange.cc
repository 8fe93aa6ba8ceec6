#include "native/lease/exchange.h"

#include <poll.h>

#include "base/unix_socket.h"
#include "native/lease/clock.h"

namespace verbshare::lease {
namespace {

// An agent that has waited out the request's timeout says why. That is worth waiting for.
constexpr int64_t kReplyGraceMs = 2000;
constexpr uint32_t kHandBackTimeoutMs = 30000;
constexpr int kLongestOpenPauseMs = 100;

int64_t ms_until(int64_t deadline) {
    return std::clamp<int64_t>(deadline - now_ms(), 0, INT_MAX);
}

Error hung_up() {
    return fail(EAGAIN, "the agent hung up").with_fix("see its log on this node");
}

struct Response {
    Fd connection;
    ReceivedMessage message;
};

class PassedFds {
public:
    explicit PassedFds(const Grants& grants) {
        for (uint32_t index = 0; index < grants.size(); ++index) {
            add(grants.record(index));
        }
    }
    void add(int fd) { fds_[size_++] = fd; }
    std::span<const int> all() const { return {fds_.data(), size_}; }

private:
    std::array<int, wire::kMaxGrants + 2 * wire::kMaxDevices> fds_{};
    size_t size_ = 0;
};

Result<> wait_for_reply(int connection, int64_t deadline, int cancel) {
    std::array<pollfd, 2> watched{{{connection, POLLIN}, {cancel, POLLIN}}};
    while (true) {
        const int ready = poll(watched.data(), watched.size(), ms_until(deadline));
        if (ready > 0) break;
        if (ready < 0 && errno != EINTR) return fail_errno("cannot wait for the agent");
        if (ms_until(deadline) == 0) {
            return fail(EAGAIN, "the agent did not answer")
                .with_fix("run verbsharectl doctor on this node");
        }
    }
    if (watched[1].revents != 0) return fail(ECANCELED, "the lease was closed");
    return {};
}

// EAGAIN for whatever a restart of the agent could explain.
Result<Response> ask(const Grants& grants, const wire::Request& request, const PassedFds& fds,
                     int cancel) {
    auto connection = grants.connect();
    if (!connection) return connection.error();
    // An agent that refuses a connection outright has hung up already, but left its reason to read.
    const auto sent = send_message(connection->get(), bytes_of(request), fds.all());
    if (sent.code() == ETOOMANYREFS) {
        return fail(EAGAIN,
                    "this user has more fds in flight on the node than this process may open")
            .with_fix("raise its limit of open files");
    }
    if (!sent && sent.code() != EPIPE && sent.code() != ECONNRESET) {
        return sent.error().within("cannot reach the agent");
    }
    const int64_t deadline = now_ms() + request.timeout_ms + kReplyGraceMs;
    if (auto ready = wait_for_reply(connection->get(), deadline, cancel); !ready) {
        return ready.error();
    }

    std::array<std::byte, wire::kMaxMessageSize> bytes;
    auto message = receive_message(connection->get(), bytes);
    // The reset is reported once, ahead of what was sent before it.
    if (message.code() == ECONNRESET) message = receive_message(connection->get(), bytes);
    if (!message) return message.error().within("cannot read the agent's reply");
    if (message->size == 0) return hung_up();
    if (message->lost_fds) {
        return fail(EMFILE, "this process could not receive the lease's fds")
            .with_fix(
                "raise its limit of "
                "open files, or allow it in the node's SELinux or AppArmor policy");
    }
    const auto reply = wire::parse_reply({bytes.data(), message->size}, message->fd_count);
    if (!reply) return reply.error();
    return Response{std::move(*connection), std::move(*message)};
}

Result<Fd> take_lease(Response& answer, HeldDevices& devices) {
    ReceivedMessage& message = answer.message;
    if (message.fd_count == 0) return fail(EPROTO, "the agent sent a lease with no device");
    for (size_t index = 0; index < message.fd_count; index += 2) {
        auto device =
            HeldDevice::adopt(std::move(message.fds[index]), std::move(message.fds[index + 1]));
        if (!device) return device.error();
        devices.add(std::move(*device));
    }
    return std::move(answer.connection);
}

}  // namespace

Result<Fd> fetch_lease(const Grants& grants, uint32_t timeout_ms, HeldDevices& devices) {
    const int64_t deadline = now_ms() + timeout_ms;
    const PassedFds fds(grants);
    Backoff backoff(kLongestOpenPauseMs);
    while (true) {
        const wire::Request request{.grant_count = grants.size(),
                                    .timeout_ms = static_cast<uint32_t>(ms_until(deadline))};
        auto answer = ask(grants, request, fds, -1);
        if (answer) return take_lease(*answer, devices);
        if (answer.code() != EAGAIN) return answer.error();
        if (auto valid = grants.check(); !valid) return valid.error();
        if (ms_until(deadline) == 0) {
            return answer.error().within("no lease after ", timeout_ms, " ms").with_code(ETIMEDOUT);
        }
        poll(nullptr, 0, std::min<int64_t>(backoff.next_ms(), ms_until(deadline)));
    }
}

Result<Fd> hand_back(const Grants& grants, const HeldDevices& devices, int cancel) {
    wire::Request request{.kind = wire::RequestKind::kHandBack,
                          .grant_count = grants.size(),
                          .timeout_ms = kHandBackTimeoutMs};
    PassedFds fds(grants);
    for (uint32_t index = 0; index < devices.size(); ++index) {
        if (devices[index].was_reset()) continue;
        fds.add(devices[index].uverbs.get());
        fds.add(devices[index].table_file.get());
        ++request.device_count;
    }
    auto answer = ask(grants, request, fds, cancel);
    if (!answer) return answer.error();
    return std::move(answer->connection);
}

}  // namespace verbshare::lease
