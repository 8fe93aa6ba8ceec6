#include "agent/server/grant_socket.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "agent/reports/log_lines.h"
#include "base/unix_socket.h"

namespace verbshare {
namespace {

bool has_unread_reply(const Fd& socket) {
    int queued = 0;
    return ioctl(socket.get(), SIOCOUTQ, &queued) != 0 || queued > 0;
}

}  // namespace

// Who may connect is settled by who can reach the directory.
GrantSocket::GrantSocket(EventLoop& loop, const GrantStore& grants, LeaseService& leases,
                         GrantPtr grant)
    : loop_(loop),
      grants_(grants),
      leases_(leases),
      grant_(std::move(grant)),
      listener_(loop, grant_->directory / wire::kSocketFile, SOCK_SEQPACKET, 0666,
                {.accepted = [this](Fd socket) { accept(std::move(socket)); },
                 .holdoff = [this] { return holdoff(); },
                 .dispose =
                     [this](Fd socket) {
                         closer_.count(1);
                         closer_.dispose(std::move(socket));
                     }}) {}

GrantSocket::~GrantSocket() {
    listener_.stop();
    connections_.splice(connections_.end(), abandoned_);
    for (Connection& connection : connections_) {
        connection.watch.reset();
        closer_.dispose(std::move(connection.socket));
    }
    grant_->connections = 0;
}

Clock::duration GrantSocket::holdoff() {
    if (closer_.held() >= kMaxFds) return std::chrono::milliseconds(100);
    return accepts_.wait(Clock::now());
}

size_t GrantSocket::count_unread_fds() {
    size_t count = 0;
    for (std::list<Connection>* list : {&connections_, &abandoned_}) {
        for (Connection& connection : *list) {
            if (connection.unread_fds > 0 && !has_unread_reply(connection.socket))
                connection.unread_fds = 0;
            count += connection.unread_fds;
        }
    }
    abandoned_.remove_if([this](Connection& connection) {
        if (connection.unread_fds == 0) closer_.dispose(std::move(connection.socket));
        return connection.unread_fds == 0;
    });
    return count;
}

void GrantSocket::accept(Fd socket) {
    accepts_.spend(1, Clock::now());
    closer_.count(1);
    const auto connection = connections_.insert(connections_.end(), {.socket = std::move(socket)});
    auto watch =
        loop_.when_readable(connection->socket.get(), [this, connection] { receive(connection); });
    if (!watch) return refuse(connection, watch.error());
    connection->watch = std::move(*watch);
    connection->pending = loop_.after(kRequestTimeout, [this, connection] {
        refuse(connection, fail(EAGAIN, "no request came within ", kRequestTimeout.count(), " s"));
    });
}

void GrantSocket::receive(Place connection) {
    // After its one request, a client has nothing to say but that it has gone.
    if (!connection->grants.empty()) return close(connection);
    if (closer_.held() > kMaxFds) {
        return refuse(connection,
                      fail(EAGAIN, "this grant has put over ", kMaxFds, " fds into the agent"));
    }
    std::array<std::byte, wire::kMaxMessageSize> buffer;
    auto message = receive_message(connection->socket.get(), buffer);
    if (message.code() == EAGAIN) return;
    if (!message) return close(connection);

    auto received = std::make_shared<ReceivedFds>(closer_);
    closer_.count(message->fd_count);
    std::move(message->fds.begin(), message->fds.begin() + message->fd_count,
              std::back_inserter(received->unchecked));
    if (message->size == 0 && message->fd_count == 0) return close(connection);
    if (message->truncated) {
        return refuse(connection,
                      fail(EMSGSIZE, "a message has at most ", wire::kMaxMessageSize, " bytes")
                          .with_fix("use libverbshare to open a lease"));
    }
    if (message->lost_fds) {
        return refuse(
            connection,
            fail(EMFILE, "the agent could not receive the fds")
                .with_fix("check its limit of open files, and the node's security policy"));
    }
    const auto bytes = std::span(buffer).first(message->size);
    const auto header = wire::parse_request(bytes, message->fd_count);
    if (header) connection->opens = header->kind == wire::RequestKind::kOpen;
    auto request = header ? check(*header, received) : header.error();
    if (!request) return refuse(connection, request.error());
    if (header->kind != wire::RequestKind::kChangePage)
        return serve(connection, header->kind, *request);
    request->page = wire::page_to_change(bytes);
    change_page(connection, *request);
}

Result<PodRequest> GrantSocket::check(const wire::Request& header,
                                      const std::shared_ptr<ReceivedFds>& received) const {
    std::vector<Fd>& fds = received->unchecked;
    PodRequest request{.timeout = std::min<std::chrono::milliseconds>(
                           std::chrono::milliseconds(header.timeout_ms), kMaxWait),
                       .keeps_records = (header.flags & wire::kWithOwners) != 0,
                       .fds = received,
                       .budget = budget_};
    for (size_t i = 0; i < header.grant_count; ++i) {
        GrantPtr grant = grants_.with_record(fds[i].get());
        if (!grant) {
            return fail(EACCES, "fd ", i,
                        " of the request is not the record of one of this agent's grants")
                .with_fix("if the grant was withdrawn, recreate the pod");
        }
        request.credentials.push_back({std::move(grant), fds[i].get()});
        received->records.push_back(std::move(fds[i]));
    }
    if (std::ranges::count(request.credentials, grant_, &Credential::grant) == 0) {
        return fail(EACCES, "a request must present the record that lies beside the socket");
    }
    if (const size_t devices = addresses_of(grants_of(request.credentials)).size();
        devices > wire::kMaxDevices) {
        return fail(E2BIG, "these grants lie on ", devices, " devices and a lease has at most ",
                    wire::kMaxDevices)
            .with_fix("ask for fewer units, or use placement: pack");
    }
    for (size_t i = header.grant_count; i < fds.size(); i += wire::fds_per_device(header.flags)) {
        request.devices.push_back(
            {fds[i].get(), fds[i + 1].get(), request.keeps_records ? fds[i + 2].get() : -1});
    }
    return request;
}

void GrantSocket::serve(Place connection, wire::RequestKind kind, const PodRequest& request) {
    if (grant_->connections >= kMaxHolders) {
        return refuse(connection, fail(EMFILE, "a container may have its lease open ", kMaxHolders,
                                       " times at once")
                                      .with_fix("open it once and fork"));
    }
    connection->grants = grants_of(request.credentials);
    const auto reply = [this, connection](const Result<std::vector<OpenedLease>>& leases) {
        leases ? answer(connection, *leases) : refuse(connection, leases.error());
    };
    if (kind == wire::RequestKind::kHandBack) {
        const auto pending = leases_.hand_back(request, reply);
        if (!pending) return refuse(connection, pending.error());
        connection->pending = *pending;
        return;
    }
    for (const GrantPtr& grant : connection->grants) {
        GrantStore::note_open(*grant);
    }
    connection->pending = leases_.open(request, reply);
}

void GrantSocket::change_page(Place connection, const PodRequest& request) {
    connection->grants = grants_of(request.credentials);
    const auto pending = leases_.change_page(request, [this, connection](const auto& changed) {
        if (!changed) return refuse(connection, changed.error());
        std::ignore = send_message(connection->socket.get(), bytes_of(wire::Reply{}));
        close(connection);
    });
    if (!pending) return refuse(connection, pending.error());
    connection->pending = *pending;
}

void GrantSocket::answer(Place connection, const std::vector<OpenedLease>& leases) {
    wire::Reply reply{.device_count = static_cast<uint32_t>(leases.size())};
    std::vector<int> fds;
    for (const OpenedLease& lease : leases) {
        fds.insert(fds.end(), {lease.context->fd(), lease.table->get()});
        if (!lease.owners) continue;
        fds.push_back(lease.owners->get());
        reply.flags = wire::kWithOwners;
    }
    // After EAGAIN the library asks again, for as long as its timeout lasts.
    if (!fds.empty() && count_unread_fds() >= kMaxUnreadFds) {
        return refuse(
            connection,
            fail(EAGAIN, "other processes of this container have yet to read their leases")
                .with_fix("continue or end those that are stopped"));
    }
    if (auto sent = send_message(connection->socket.get(), bytes_of(reply), fds); !sent) {
        if (sent.code() == EPIPE) return close(connection);
        return refuse(connection,
                      sent.code() == ETOOMANYREFS ? sent.error().with_code(EAGAIN) : sent.error());
    }
    connection->pending.reset();
    connection->holds = true;
    connection->unread_fds = fds.size();
    ++grant_->connections;
}

void GrantSocket::refuse(Place connection, const Error& error) {
    if (const auto now = Clock::now(); log_lines_.wait(now) == Clock::duration::zero()) {
        log_lines_.spend(1, now);
        log_refusal(grant_, error);
    }
    if (connection->opens && error.code != EAGAIN) GrantStore::note_refusal(*grant_, error);
    std::ignore = send_message(connection->socket.get(), bytes_of(wire::refusal(error)));
    close(connection);
}

void GrantSocket::close(Place connection) {
    connection->watch.reset();
    connection->pending.reset();
    shutdown(connection->socket.get(), SHUT_RDWR);
    if (connection->holds) --grant_->connections;
    leases_.settle(std::exchange(connection->grants, {}));
    // An unread reply's fds stay in flight for as long as the pod keeps its end.
    abandoned_.splice(abandoned_.end(), connections_, connection);
    count_unread_fds();
}

}  // namespace verbshare
