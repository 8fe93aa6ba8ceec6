#pragma once

#include <string>
#include <vector>

#include "base/fd.h"
#include "base/host/files.h"
#include "wire/protocol.h"

namespace verbshare::test {

// A pod that speaks the protocol itself, and need not keep to it.
class RawClient {
public:
    explicit RawClient(const Path& grant);

    int record() const { return record_.get(); }
    int socket() const { return socket_.get(); }
    // To the agent that runs now, keeping the record's description.
    void reconnect();

    void send(std::span<const std::byte> bytes, const std::vector<int>& fds) const;
    void send(const wire::Request& request, const std::vector<int>& fds) const;
    // The reply's fds, or the refusal. ECONNRESET if the agent hung up without one.
    Result<std::vector<Fd>> receive() const;

    // A well-formed open.
    void send_open() const { send({.grant_count = 1, .timeout_ms = 30000}, {record()}); }

private:
    Path grant_;
    Fd record_;
    Fd socket_;
};

}  // namespace verbshare::test
