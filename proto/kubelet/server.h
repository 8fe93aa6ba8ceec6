#pragma once

#include <grpcpp/grpcpp.h>

#include "base/host/event_loop.h"

// What the servers that a kubelet calls have in common.
namespace verbshare {

// Null if it fails, and gRPC has then logged why.
inline std::unique_ptr<grpc::Server> start_local_server(grpc::ServerBuilder& builder) {
    // A local socket has no bandwidth to estimate, and the probes would wake an idle server.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    return builder.BuildAndStart();
}

// When to stop waiting: early enough that the pod's Event has our reason, and not just the
// kubelet's timeout. `limit` stands in for a deadline that is later, or missing.
inline Clock::time_point answer_by(const grpc::ServerContext& context, Clock::duration limit) {
    using namespace std::chrono_literals;
    // ServerContext::deadline() would go by the wall clock.
    const gpr_timespec left = gpr_convert_clock_type(context.raw_deadline(), GPR_TIMESPAN);
    if (left.tv_sec < limit / 1s) limit = 1s * left.tv_sec + 1ns * left.tv_nsec;
    return Clock::now() + limit * 5 / 6;
}

}  // namespace verbshare
