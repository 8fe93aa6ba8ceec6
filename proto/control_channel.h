#pragma once

#include <chrono>
#include <string>

#include "base/fd.h"
#include "proto/control.pb.h"
#include "proto/state_dir.h"

// The control socket is a stream. Each message follows its length, a 32-bit number in the machine's
// byte order. A client waits for each Reply before it sends another Request.
namespace verbshare {

inline constexpr uint32_t kMaxControlMessageSize = 16 << 20;

std::string frame(const google::protobuf::MessageLite& message);

// If `buffer` starts with a whole frame, moves it into `message` and returns true.
Result<bool> take_frame(std::string& buffer, google::protobuf::MessageLite& message);

// A connection to the agent, for one thread at a time.
class ControlClient {
public:
    // ECONNREFUSED if no agent runs on this directory.
    static Result<ControlClient> connect(const StateDir& state);

    // A Reply with an error is returned as that Error. ECONNRESET means that the agent went away
    // and ETIME that it did not answer: after those the connection is of no more use.
    Result<pb::Reply> call(const pb::Request& request, std::chrono::milliseconds timeout);

    // Between calls, it is readable only when the agent has gone.
    int fd() const { return socket_.get(); }

private:
    explicit ControlClient(Fd socket) : socket_(std::move(socket)) {}

    Fd socket_;
};

// Whether a call that failed so may pass once the agent is back.
inline bool means_agent_away(int code) {
    return code == ECONNREFUSED || code == ECONNRESET || code == EAGAIN || code == ETIME;
}

// One call on a connection of its own.
Result<pb::Reply> call_agent(const StateDir& state, const pb::Request& request,
                             std::chrono::milliseconds timeout);

}  // namespace verbshare
