#pragma once

#include <grpcpp/create_channel_posix.h>
#include <grpcpp/grpcpp.h>

#include "base/fd.h"
#include "base/host/event_loop.h"

namespace verbshare::plugin {

// Twice the kubelet's limit on a list, which bounds the IDs that it can send back.
inline constexpr int kMaxMessageSize = 8 << 20;

// Calls a method of a generated stub, on a non-blocking connection that it then closes. A channel
// that gRPC connects itself would not say why it failed, and would pause for 1 s if it did.
template <typename Stub, typename Request, typename Response>
Result<Response> call_kubelet(Fd connection,
                              grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                           Response*),
                              const Request& request, Clock::duration timeout) {
    grpc::ChannelArguments arguments;
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
    arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    arguments.SetMaxReceiveMessageSize(kMaxMessageSize);
    Stub stub(grpc::CreateCustomInsecureChannelFromFd("kubelet", connection.release(), arguments));
    grpc::ClientContext context;
    context.set_deadline(gpr_time_from_nanos(timeout.count(), GPR_TIMESPAN));
    Response response;
    const grpc::Status status = (stub.*method)(&context, request, &response);
    if (!status.ok()) return fail(EIO, "the kubelet's answer: ", status.error_message());
    return response;
}

}  // namespace verbshare::plugin
