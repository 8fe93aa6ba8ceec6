#include "plugin/kubelet/rpc.h"

#include <grpcpp/create_channel_posix.h>
#include <grpcpp/server_posix.h>

#include <atomic>
#include <thread>

namespace verbshare::plugin {
namespace {

// Twice the kubelet's limit on a list, which bounds the IDs that it can send back.
constexpr int kMaxMessageSize = 8 << 20;

using Step = std::function<void(bool ok)>;

// The queue orders a step after its making, but ThreadSanitizer cannot see into the system's gRPC.
std::atomic<uint64_t> steps_made;

void run_steps(grpc::CompletionQueue* queue) {
    void* tag = nullptr;
    bool ok = false;
    while (queue->Next(&tag, &ok)) {
        steps_made.load(std::memory_order_acquire);
        const std::unique_ptr<Step> step(static_cast<Step*>(tag));
        (*step)(ok);
    }
}

}  // namespace

void* then(Step step) {
    auto* made = new Step(std::move(step));
    steps_made.fetch_add(1, std::memory_order_release);
    return made;
}

grpc::Status to_status(const Result<>& outcome) {
    if (outcome) return grpc::Status::OK;
    const int code = outcome.code();
    grpc::StatusCode status = grpc::FAILED_PRECONDITION;
    if (code == EINVAL) status = grpc::INVALID_ARGUMENT;
    if (code == ENOSPC || code == EDQUOT) status = grpc::RESOURCE_EXHAUSTED;
    if (code == ETIME || code == ETIMEDOUT) status = grpc::UNAVAILABLE;
    return {status, outcome.error().within("verbshare").message.c_str()};
}

Result<> Rpc::start(grpc::Service& service) {
    grpc::ServerBuilder builder;
    builder.RegisterService(&service);
    builder.SetMaxReceiveMessageSize(kMaxMessageSize);
    // A local socket has no bandwidth to estimate, and the probes would wake an idle plugin.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (!server_) return fail(EIO, "cannot start gRPC").with_fix("its own message is above");
    try {
        std::thread(run_steps, queue_.get()).detach();
    } catch (const std::system_error& error) {
        return fail(EAGAIN, "cannot start a thread: ", error.what())
            .with_fix("raise the plugin's limit on processes");
    }
    return {};
}

void Rpc::adopt(Fd connection, const std::string& resource) {
    {
        const std::lock_guard lock(mutex_);
        // gRPC names the peer of such a connection after its fd.
        resources_["fd:" + std::to_string(connection.get())] = resource;
    }
    grpc::AddInsecureChannelFromFd(server_.get(), connection.release());
}

std::string Rpc::resource_of(const grpc::ServerContext& context) {
    const std::lock_guard lock(mutex_);
    return resources_[context.peer()];
}

std::shared_ptr<grpc::Channel> Rpc::channel_on(Fd connection) {
    grpc::ChannelArguments arguments;
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
    arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    arguments.SetMaxReceiveMessageSize(kMaxMessageSize);
    return grpc::CreateCustomInsecureChannelFromFd("kubelet", connection.release(), arguments);
}

}  // namespace verbshare::plugin
