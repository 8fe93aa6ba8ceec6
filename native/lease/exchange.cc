#include "native/lease/exchange.h"

#include <poll.h>

#include "base/unix_socket.h"
#include "native/lease/clock.h"
#include "native/lease/owned.h"
#include "native/lease/process.h"

namespace verbshare::lease {
namespace {

// An agent that has waited out the request's timeout says why. That is worth waiting for.
constexpr int64_t kReplyGraceMs = 2000;
constexpr uint32_t kHandBackTimeoutMs = 30000;
constexpr int kLongestOpenPauseMs = 100;

struct Response {
    uint16_t flags;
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
    std::array<int, wire::kMaxGrants + 3 * wire::kMaxDevices> fds_{};
    size_t size_ = 0;
};

Result<> wait_for_reply(int connection, const wire::Request& request, int cancel) {
    const int64_t deadline = now_ms() + request.timeout_ms + kReplyGraceMs;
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

// Here and below, EAGAIN is for whatever a restart of the agent could explain.
Result<> send_on(int connection, std::span<const std::byte> request, const PassedFds& fds) {
    const auto sent = send_message(connection, request, fds.all());
    if (sent.code() == ETOOMANYREFS) {
        return fail(EAGAIN,
                    "this user has more fds in flight on the node than this process may open")
            .with_fix("raise its limit of open files");
    }
    // An agent that refuses a connection outright has hung up already, but left its reason to read.
    if (sent || sent.code() == EPIPE || sent.code() == ECONNRESET) return {};
    return sent.error().within("cannot reach the agent");
}

Result<Fd> send_request(const Grants& grants, const wire::Request& request, const PassedFds& fds) {
    auto connection = grants.connect();
    if (!connection) return connection;
    if (auto sent = send_on(connection->get(), bytes_of(request), fds); !sent) return sent.error();
    return connection;
}

Result<Response> receive_reply(int connection) {
    std::array<std::byte, wire::kMaxMessageSize> bytes;
    auto message = receive_message(connection, bytes);
    // The reset is reported once, ahead of what was sent before it.
    if (message.code() == ECONNRESET) message = receive_message(connection, bytes);
    if (!message) return message.error().within("cannot read the agent's reply");
    if (message->size == 0)
        return fail(EAGAIN, "the agent hung up").with_fix("see its log on this node");
    if (message->lost_fds) {
        return fail(EMFILE, "this process could not receive the lease's fds")
            .with_fix(
                "raise its limit of open files, or allow it in the node's SELinux or AppArmor "
                "policy");
    }
    const auto reply = wire::parse_reply({bytes.data(), message->size}, message->fd_count);
    if (!reply) return reply.error();
    return Response{reply->flags, std::move(*message)};
}

Result<> take_lease(Response& answer, HeldDevices& devices) {
    ReceivedMessage& message = answer.message;
    if (message.fd_count == 0) return fail(EPROTO, "the agent sent a lease with no device");
    const size_t stride = wire::fds_per_device(answer.flags);
    for (size_t index = 0; index < message.fd_count; index += stride) {
        const auto fds = std::span(message.fds).subspan(index, stride);
        auto device = HeldDevice::adopt(std::move(fds[0]), std::move(fds[1]),
                                        stride > 2 ? std::move(fds[2]) : Fd());
        if (!device) return device.error();
        devices.add(std::move(*device));
    }
    return {};
}

// The agent makes a holder of whoever has the records open. A child that is forked now would be one
// without the lease, which it could never hand back. So it closes them.
template <typename Wait>
Result<> wait_unlocked(const Grants& grants, int connection, Wait wait) {
    PassedFds fds(grants);
    if (connection >= 0) fds.add(connection);
    const Owned<Unlocked> unlocked = make_owned<Unlocked>(fds.all());
    return unlocked ? wait() : no_memory();
}

Result<Fd> try_to_fetch(const Grants& grants, uint32_t timeout_ms, HeldDevices& devices) {
    const wire::Request request{
        .grant_count = grants.size(), .timeout_ms = timeout_ms, .flags = wire::kWithOwners};
    auto connection = send_request(grants, request, PassedFds(grants));
    if (!connection) return connection;
    const int fd = connection->get();
    const auto ready = wait_unlocked(grants, fd, [&] { return wait_for_reply(fd, request, -1); });
    auto answer = ready ? receive_reply(fd) : ready.error();
    if (const auto taken = answer ? take_lease(*answer, devices) : answer.error(); !taken) {
        return taken.error();
    }
    return connection;
}

Result<Fd> try_to_hand_back(const Grants& grants, const HeldDevices& devices, uint16_t flags,
                            int cancel) {
    wire::Request request{.kind = wire::RequestKind::kHandBack,
                          .grant_count = grants.size(),
                          .timeout_ms = kHandBackTimeoutMs,
                          .flags = flags};
    PassedFds fds(grants);
    for (uint32_t index = 0; index < devices.size(); ++index) {
        if (devices[index].was_reset()) continue;
        fds.add(devices[index].uverbs.get());
        fds.add(devices[index].table_file.get());
        if (flags == wire::kWithOwners) fds.add(devices[index].owners_file.get());
        ++request.device_count;
    }
    auto connection = send_request(grants, request, fds);
    if (!connection) return connection;
    const auto ready = wait_for_reply(connection->get(), request, cancel);
    if (const auto answer = ready ? receive_reply(connection->get()) : ready.error(); !answer) {
        return answer.error();
    }
    return connection;
}

// Returns what to say if the page has not changed. The connection is no hold, so a forked child may
// keep a copy.
Error try_to_change(const Grants& grants, const wire::ChangePageRequest& message,
                    wire::PageChange& change, bool non_cached) {
    const auto connection = grants.connect();
    if (!connection) return connection.error();
    // Only now, so that the page is still good as it is if the agent is away.
    constexpr uint32_t kWanted = wire::PageChange::kWantsNonCached;
    non_cached ? change.flags |= kWanted : change.flags &= ~kWanted;
    const int fd = connection->get();
    auto step = send_on(fd, bytes_of(message), PassedFds(grants));
    if (step) step = wait_for_reply(fd, message.request, -1);
    if (const auto answer = step ? receive_reply(fd) : step.error(); !answer) return answer.error();
    return fail(EPROTO, "the agent changed no page").with_fix("restart the container");
}

}  // namespace

Result<> change_page(const Grants& grants, const HeldDevice& device, uint32_t index,
                     uverbs::PageType type, uint32_t timeout_ms, IfAgentIsAway if_away) {
    const wire::PageToChange page{device.header().address, index};
    const Owned<Unlocked> unlocked = make_owned<Unlocked>(std::span<const int>());
    if (!unlocked) return no_memory();
    const int64_t deadline = now_ms() + timeout_ms;
    for (Backoff backoff(kLongestOpenPauseMs);;) {
        const wire::Request request{.kind = wire::RequestKind::kChangePage,
                                    .grant_count = grants.size(),
                                    .timeout_ms = static_cast<uint32_t>(ms_until(deadline))};
        const Error why_not =
            try_to_change(grants, {request, page}, device.owners->page_changes[page.index],
                          type == uverbs::PageType::kNonCached);
        if (device.page_is(page.index, type)) return {};
        if (if_away == IfAgentIsAway::kGiveUp) return why_not;
        if (auto alive = device.check(); !alive) return alive;
        if (why_not.code != EAGAIN) return why_not;
        if (ms_until(deadline) == 0) return why_not.with_code(ETIMEDOUT);
        poll(nullptr, 0, std::min<int64_t>(backoff.next_ms(), ms_until(deadline)));
    }
}

Result<Fd> fetch_lease(const Grants& grants, uint32_t timeout_ms, HeldDevices& devices) {
    const int64_t deadline = now_ms() + timeout_ms;
    Backoff backoff(kLongestOpenPauseMs);
    while (true) {
        auto connection = try_to_fetch(grants, ms_until(deadline), devices);
        if (connection.code() != EAGAIN) return connection;
        if (auto valid = grants.check(); !valid) return valid.error();
        if (ms_until(deadline) == 0) {
            return connection.error()
                .within("no lease after ", timeout_ms, " ms")
                .with_code(ETIMEDOUT);
        }
        const auto paused = wait_unlocked(grants, -1, [&] {
            poll(nullptr, 0, std::min<int64_t>(backoff.next_ms(), ms_until(deadline)));
            return Result<>();
        });
        if (!paused) return paused.error();
    }
}

Result<Fd> hand_back(const Grants& grants, const HeldDevices& devices, int cancel) {
    if (devices[0].owners) {
        auto connection = try_to_hand_back(grants, devices, wire::kWithOwners, cancel);
        if (connection.code() != EPROTO) return connection;
        // The node has gone back to 0.1.0's agent, which gives later holders no owners file.
        for (uint32_t index = 0; index < devices.size(); ++index) {
            wire::Owners& owners = *devices[index].owners;
            if (!wire::decide(owners.changes_of_pages, wire::PageChanges::kForbidden))
                return connection;
            owners.unrecorded_holder = 1;
        }
    }
    return try_to_hand_back(grants, devices, 0, cancel);
}

}  // namespace verbshare::lease
