#pragma once

#include <grpcpp/grpcpp.h>
#include <grpcpp/support/async_unary_call.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "base/fd.h"
#include "base/host/event_loop.h"

// gRPC's asynchronous API, on connections that the caller makes. One server and one thread serve
// every resource for the life of the process, so a kubelet's restart costs only new sockets.
//
// The synchronous API would take a thread for each waiting call, and cannot wait for a stream's
// end. The callback API's idle threads sleep by the wall clock, so a step back would stall them.
namespace verbshare::plugin {

// A tag for an operation. gRPC's thread runs `step` when the operation completes.
void* then(std::function<void(bool ok)> step);

grpc::Status to_status(const Result<>& outcome);

template <typename Request, typename Response>
struct UnaryCall {
    grpc::ServerContext context;
    Request request;
    Response response;
    grpc::ServerAsyncResponseWriter<Response> writer{&context};
    std::string resource;
    EventLoop::Subscription waiting;  // for what it needs next; only the loop uses it
};

template <typename Stub, typename Request, typename Response>
using AsyncMethod = std::unique_ptr<grpc::ClientAsyncResponseReader<Response>> (Stub::*)(
    grpc::ClientContext*, const Request&, grpc::CompletionQueue*);

// It must last until the process ends.
class Rpc {
public:
    explicit Rpc(EventLoop& loop) : loop_(loop) {}

    Result<> start(grpc::Service& service);
    // Answers the calls that arrive on a non-blocking connection, as calls for `resource`.
    void adopt(Fd connection, const std::string& resource);

    // Runs `handler` on gRPC's thread for each call of one method of a generated service.
    template <typename Call, typename Service, typename RequestMethod>
    void serve(Service& service, RequestMethod request_method,
               std::function<void(const std::shared_ptr<Call>&)> handler) {
        const auto call = std::make_shared<Call>();
        if constexpr (requires { call->watch_for_end(loop_); }) call->watch_for_end(loop_);
        (service.*request_method)(&call->context, &call->request, &call->writer, queue_.get(),
                                  queue_.get(), then([=, this, &service](bool ok) {
                                      if (!ok) return;
                                      call->resource = resource_of(call->context);
                                      handler(call);
                                      serve<Call>(service, request_method, handler);
                                  }));
    }

    // Calls a method of a generated stub on a non-blocking connection, and closes it. `done` gets
    // the Result<Response>, on the loop.
    template <typename Stub, typename Request, typename Response, typename Done>
    void call(Fd connection, AsyncMethod<Stub, Request, Response> method, const Request& request,
              Clock::duration timeout, Done done) {
        struct Outgoing {
            Stub stub;
            grpc::ClientContext context;
            std::unique_ptr<grpc::ClientAsyncResponseReader<Response>> reader;
            Response response;
            grpc::Status status;
        };
        const std::shared_ptr<Outgoing> out(new Outgoing{Stub(channel_on(std::move(connection)))});
        out->context.set_deadline(gpr_time_from_nanos(timeout.count(), GPR_TIMESPAN));
        out->reader = (out->stub.*method)(&out->context, request, queue_.get());
        const auto finish = [out, done = std::move(done)] {
            done(out->status.ok()
                     ? Result<Response>(std::move(out->response))
                     : fail(EIO, "the kubelet's answer: ", out->status.error_message()));
        };
        out->reader->Finish(&out->response, &out->status,
                            then([this, finish](bool) { loop_.post(finish); }));
    }

private:
    static std::shared_ptr<grpc::Channel> channel_on(Fd connection);
    std::string resource_of(const grpc::ServerContext& context);

    EventLoop& loop_;
    std::unique_ptr<grpc::ServerCompletionQueue> queue_;
    std::unique_ptr<grpc::Server> server_;
    std::mutex mutex_;
    std::map<std::string, std::string> resources_;  // by peer
};

}  // namespace verbshare::plugin
