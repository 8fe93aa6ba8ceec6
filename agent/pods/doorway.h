#pragma once

#include <list>

#include "agent/listener.h"
#include "agent/pods/pod_request.h"
#include "agent/pods/token_bucket.h"

namespace verbshare {

// One grant's socket. Whatever its pod sends, the cost to the agent stays within these limits, and
// falls on this grant alone.
class Doorway {
public:
    static constexpr size_t kMaxHolders = 512;
    // Connections included. At this many, new clients wait.
    static constexpr size_t kMaxFds = 1024;
    static constexpr int kConnectionsPerSecond = 200;
    static constexpr int kConnectionBurst = 512;
    static constexpr std::chrono::seconds kRequestTimeout{5};
    static constexpr std::chrono::minutes kMaxWait{5};

    struct Services {
        EventLoop& loop;
        // Learns of every grant that has been allocated so far.
        std::function<void()> catch_up;
        // The grant whose record an untrusted fd is, or null.
        std::function<GrantPtr(int fd)> identify;
        std::function<Ticket(const PodRequest&, Answer)> serve;
        std::function<void(const std::vector<GrantPtr>&)> holder_left;
        std::function<void(const GrantPtr&, const Error&)> log_refusal;
    };

    Doorway(const Services& services, GrantPtr grant);
    Doorway(const Doorway&) = delete;
    ~Doorway();

    Result<> listen();
    uint32_t holders() const { return holders_; }

private:
    struct Connection {
        Fd socket;
        EventLoop::Subscription watch;
        Ticket pending;                // a timer, or the request being served
        std::vector<GrantPtr> grants;  // empty until it has asked
        bool holds = false;
    };
    using Place = std::list<Connection>::iterator;

    Clock::duration holdoff();
    void accept(Fd socket);
    void receive(Place connection);
    Result<PodRequest> check(std::span<const std::byte> bytes,
                             std::shared_ptr<Parcel> parcel) const;
    void serve(Place connection, const PodRequest& request);
    void answer(Place connection, const std::vector<Handout>& handouts);
    void refuse(Place connection, const Error& error);
    void close(Place connection);

    const Services& services_;
    GrantPtr grant_;
    Listener listener_;
    Janitor janitor_;
    std::list<Connection> connections_;
    std::vector<Fd> unread_;
    uint32_t holders_ = 0;
    TokenBucket accepts_{kConnectionsPerSecond, kConnectionBurst};
    std::shared_ptr<LeaseBudget> budget_ = std::make_shared<LeaseBudget>();
    TokenBucket log_lines_{1, 5};
};

}  // namespace verbshare
