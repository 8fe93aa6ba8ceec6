#pragma once

#include <google/protobuf/message_lite.h>

#include <functional>
#include <memory>
#include <string>

#include "base/fd.h"
#include "base/host/event_loop.h"

// gRPC, on connections that the caller makes. One server and one thread serve every resource for
// the life of the process, so a kubelet's restart costs only new sockets.
namespace verbshare::plugin {

// A call from the kubelet. Any thread may use it.
class RpcCall {
public:
    virtual ~RpcCall() = default;

    // Such as /v1beta1.DevicePlugin/Allocate.
    virtual const std::string& method() const = 0;
    // What was given to Rpc::serve() with its connection.
    virtual const std::string& resource() const = 0;
    virtual Result<> parse(google::protobuf::MessageLite& request) = 0;
    // Until the caller's deadline, and `limit` at most.
    virtual Clock::duration time_left(Clock::duration limit) const = 0;

    // Each of these ends the call.
    virtual void reply(const google::protobuf::MessageLite& response) = 0;
    virtual void refuse(const Error& error) = 0;
    virtual void end_stream() = 0;

    // Streams a serialized message. For a slow reader, it replaces one that is still waiting.
    virtual void stream(const std::string& message) = 0;
    // Runs `callback`, on any thread, once the call has ended or the caller has gone.
    virtual void when_over(std::function<void()> callback) = 0;
};

// It must last until the process ends.
class Rpc {
public:
    // Runs on gRPC's thread, and must not wait.
    using Handler = std::function<void(const std::shared_ptr<RpcCall>&)>;

    static Result<std::unique_ptr<Rpc>> start(EventLoop& loop, Handler handler);
    virtual ~Rpc() = default;

    // Answers the calls that arrive on a non-blocking connection.
    virtual void serve(Fd connection, const std::string& resource) = 0;

    // Makes one call on a non-blocking connection, and closes it. `done` runs on the loop, with the
    // serialized response.
    virtual void call(Fd connection, const std::string& method,
                      const google::protobuf::MessageLite& request, Clock::duration timeout,
                      std::function<void(const Result<std::string>&)> done) = 0;
};

}  // namespace verbshare::plugin
