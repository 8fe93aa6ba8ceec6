#include "agent/pods/doorway.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "base/unix_socket.h"

namespace verbshare {
namespace {

bool has_unread_reply(const Fd& socket) {
    int queued = 0;
    return ioctl(socket.get(), SIOCOUTQ, &queued) == 0 && queued > 0;
}

}  // namespace

Doorway::Doorway(const Services& services, GrantPtr grant)
    : services_(services),
      grant_(std::move(grant)),
      listener_(services.loop, grant_->directory / wire::kSocketFile,
                {.accepted = [this](Fd socket) { accept(std::move(socket)); },
                 .holdoff = [this] { return holdoff(); }}) {}

Doorway::~Doorway() {
    for (Connection& connection : connections_) {
        connection.watch.reset();
        unread_.push_back(std::move(connection.socket));
    }
    janitor_.count(1);
    unread_.push_back(listener_.stop());
    janitor_.dispose(std::move(unread_));
}

// Who may connect is settled by who can reach the directory.
Result<> Doorway::listen() {
    return listener_.listen(SOCK_SEQPACKET, 0666);
}

Clock::duration Doorway::holdoff() {
    for (Fd& socket : unread_) {
        if (!has_unread_reply(socket)) janitor_.dispose(std::move(socket));
    }
    std::erase_if(unread_, [](const Fd& socket) { return !socket; });
    if (janitor_.held() >= kMaxFds) return std::chrono::milliseconds(100);
    return accepts_.wait(Clock::now());
}

void Doorway::accept(Fd socket) {
    accepts_.spend(1, Clock::now());
    janitor_.count(1);
    const auto connection = connections_.insert(connections_.end(), {.socket = std::move(socket)});
    auto watch = services_.loop.when_readable(connection->socket.get(),
                                              [this, connection] { receive(connection); });
    if (!watch) return refuse(connection, watch.error());
    connection->watch = std::move(*watch);
    connection->pending = services_.loop.after(kRequestTimeout, [this, connection] {
        refuse(connection, fail(EAGAIN, "no request came within ", kRequestTimeout.count(), " s"));
    });
}

void Doorway::receive(Place connection) {
    // After its one request, a client has nothing to say but that it has gone.
    if (!connection->grants.empty()) return close(connection);
    if (janitor_.held() > kMaxFds) {
        return refuse(connection,
                      fail(EAGAIN, "this grant has put over ", kMaxFds, " fds into the agent"));
    }
    std::array<std::byte, wire::kMaxMessageSize> buffer;
    auto message = receive_message(connection->socket.get(), buffer);
    if (message.code() == EAGAIN) return;
    if (!message) return close(connection);

    auto parcel = std::make_shared<Parcel>(janitor_);
    janitor_.count(message->fd_count);
    std::move(message->fds.begin(), message->fds.begin() + message->fd_count,
              std::back_inserter(parcel->unchecked));
    if (message->size == 0 && message->fd_count == 0) return close(connection);
    if (message->truncated) {
        return refuse(connection,
                      fail(EMSGSIZE, "a message has at most ", wire::kMaxMessageSize, " bytes")
                          .with_fix("use libverbshare to open a lease"));
    }
    if (message->lost_fds) {
        return refuse(connection, fail(EMFILE, "the agent could not receive the fds")
                                      .with_fix("check its limit "
                                                "of open files, and the node's security policy"));
    }
    services_.catch_up();
    auto request = check(std::span(buffer).first(message->size), std::move(parcel));
    if (!request) return refuse(connection, request.error());
    serve(connection, *request);
}

Result<PodRequest> Doorway::check(std::span<const std::byte> bytes,
                                  std::shared_ptr<Parcel> parcel) const {
    std::vector<Fd>& fds = parcel->unchecked;
    auto header = wire::parse_request(bytes, fds.size());
    if (!header) return header.error();
    PodRequest request{.kind = header->kind,
                       .timeout = std::min<std::chrono::milliseconds>(
                           std::chrono::milliseconds(header->timeout_ms), kMaxWait),
                       .parcel = std::move(parcel),
                       .budget = budget_};
    for (size_t i = 0; i < header->grant_count; ++i) {
        GrantPtr grant = services_.identify(fds[i].get());
        if (!grant) {
            return fail(EACCES, "fd ", i,
                        " of the request is not the record of one of this agent's "
                        "grants")
                .with_fix("if the grant was withdrawn, recreate the pod");
        }
        request.credentials.push_back({std::move(grant), fds[i].get()});
        request.parcel->records.push_back(std::move(fds[i]));
    }
    if (std::ranges::count(request.credentials, grant_, &Credential::grant) == 0) {
        return fail(EACCES, "a request must present the record that lies beside the socket");
    }
    if (const size_t devices = addresses_of(request.grants()).size(); devices > wire::kMaxDevices) {
        return fail(E2BIG, "these grants lie on ", devices, " devices and a lease has at most ",
                    wire::kMaxDevices)
            .with_fix("ask for fewer units, or use placement: pack");
    }
    for (size_t i = header->grant_count; i < fds.size(); i += 2) {
        request.devices.emplace_back(fds[i].get(), fds[i + 1].get());
    }
    return request;
}

void Doorway::serve(Place connection, const PodRequest& request) {
    if (holders_ >= kMaxHolders) {
        return refuse(connection, fail(EMFILE, "a container may have its lease open ", kMaxHolders,
                                       " times at once")
                                      .with_fix("open it once and fork"));
    }
    connection->grants = request.grants();
    connection->pending = services_.serve(request, [this, connection](const auto& handouts) {
        handouts ? answer(connection, *handouts) : refuse(connection, handouts.error());
    });
}

void Doorway::answer(Place connection, const std::vector<Handout>& handouts) {
    std::vector<int> fds;
    for (const Handout& handout : handouts) {
        fds.insert(fds.end(), {handout.context->fd(), handout.table->get()});
    }
    const wire::Reply reply{.device_count = static_cast<uint32_t>(handouts.size())};
    if (auto sent = send_message(connection->socket.get(), bytes_of(reply), fds); !sent) {
        return sent.code() == EPIPE ? close(connection) : refuse(connection, sent.error());
    }
    connection->pending.reset();
    connection->holds = true;
    ++holders_;
}

void Doorway::refuse(Place connection, const Error& error) {
    if (const auto now = Clock::now(); log_lines_.wait(now) == Clock::duration::zero()) {
        log_lines_.spend(1, now);
        services_.log_refusal(grant_, error);
    }
    std::ignore = send_message(connection->socket.get(), bytes_of(wire::refusal(error)));
    close(connection);
}

void Doorway::close(Place connection) {
    connection->watch.reset();
    shutdown(connection->socket.get(), SHUT_RDWR);
    if (connection->holds) --holders_;
    // Fds in a reply that is never read count against the agent's limit for as long as the pod
    // keeps its end. So such a connection goes on counting against the grant's.
    if (connection->holds && has_unread_reply(connection->socket)) {
        unread_.push_back(std::move(connection->socket));
    }
    janitor_.dispose(std::move(connection->socket));
    const std::vector<GrantPtr> grants = std::move(connection->grants);
    connections_.erase(connection);
    if (!grants.empty()) services_.holder_left(grants);
}

}  // namespace verbshare
