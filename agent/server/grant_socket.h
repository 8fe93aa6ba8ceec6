#pragma once

#include <list>

#include "agent/leases/lease_service.h"
#include "agent/server/fd_closer.h"
#include "agent/server/listener.h"
#include "wire/protocol.h"

namespace verbshare {

// One grant's socket. Whatever its pod sends, the cost to the agent stays within these limits, and
// falls on this grant alone.
class GrantSocket {
public:
    static constexpr size_t kMaxHolders = 512;
    // Connections included. At this many, new clients wait.
    static constexpr size_t kMaxFds = 1024;
    // The kernel charges fds in flight to the sender's user, and all of that user's processes, in
    // any container, can send none while they exceed their own limit of open files.
    static constexpr size_t kMaxUnreadFds = 64;
    static constexpr int kConnectionsPerSecond = 200;
    static constexpr int kConnectionBurst = 512;
    static constexpr std::chrono::seconds kRequestTimeout{5};
    static constexpr std::chrono::minutes kMaxWait{5};

    GrantSocket(EventLoop& loop, const GrantStore& grants, LeaseService& leases, GrantPtr grant);
    GrantSocket(const GrantSocket&) = delete;
    ~GrantSocket();

    Result<> listen() { return listener_.listen(); }

private:
    struct Connection {
        Fd socket;
        EventLoop::Subscription watch;
        std::shared_ptr<void> pending;  // a timer, or the request being served
        Grants grants;                  // empty until it has asked
        bool opens = true;              // unless it has asked for something else
        bool holds = false;
        size_t unread_fds = 0;  // of its reply, until that is known to have been read
    };
    using Place = std::list<Connection>::iterator;

    Clock::duration holdoff();
    size_t count_unread_fds();
    void accept(Fd socket);
    void receive(Place connection);
    Result<PodRequest> check(const wire::Request& header,
                             const std::shared_ptr<ReceivedFds>& received) const;
    void serve(Place connection, wire::RequestKind kind, const PodRequest& request);
    void change_page(Place connection, const PodRequest& request);
    void answer(Place connection, const std::vector<OpenedLease>& leases);
    void refuse(Place connection, const Error& error);
    void close(Place connection);

    EventLoop& loop_;
    const GrantStore& grants_;
    LeaseService& leases_;
    GrantPtr grant_;
    FdCloser closer_;
    Listener listener_;
    std::list<Connection> connections_;
    // Those that have ended with their reply unread.
    std::list<Connection> abandoned_;
    TokenBucket accepts_{kConnectionsPerSecond, kConnectionBurst};
    std::shared_ptr<LeaseBudget> budget_ = std::make_shared<LeaseBudget>();
    TokenBucket log_lines_{1, 5};
};

}  // namespace verbshare
