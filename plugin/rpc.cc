#include "plugin/rpc.h"

#include <grpcpp/create_channel_posix.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include <atomic>
#include <map>
#include <mutex>
#include <thread>

namespace verbshare::plugin {
namespace {

using google::protobuf::MessageLite;

// Twice the kubelet's limit on a list, which bounds the IDs that it can send back.
constexpr int kMaxMessageSize = 8 << 20;

// What to do when an operation completes. The queue's thread runs and deletes it.
using Step = std::function<void(bool ok)>;

// The queue orders a step after its making, but ThreadSanitizer cannot see into the system's gRPC.
std::atomic<uint64_t> steps_made;

void* then(Step step) {
    auto* made = new Step(std::move(step));
    steps_made.fetch_add(1, std::memory_order_release);
    return made;
}

grpc::ByteBuffer to_buffer(const std::string& bytes) {
    const grpc::Slice slice(bytes);
    return {&slice, 1};
}

grpc::StatusCode status_code(int error) {
    switch (error) {
        case EINVAL:
            return grpc::INVALID_ARGUMENT;
        case ENOSYS:
            return grpc::UNIMPLEMENTED;
        case ENOSPC:
        case EDQUOT:
            return grpc::RESOURCE_EXHAUSTED;
        case ETIME:
        case ETIMEDOUT:
            return grpc::UNAVAILABLE;
        default:
            return grpc::FAILED_PRECONDITION;
    }
}

class Call final : public RpcCall, public std::enable_shared_from_this<Call> {
public:
    // Waits for the next call. `arrived` names its resource, and `handler` gets it with its
    // request.
    void await(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue* queue,
               std::function<std::string(const std::string& peer)> arrived,
               const Rpc::Handler& handler) {
        auto self = shared_from_this();
        context_.AsyncNotifyWhenDone(then([self](bool) { self->mark_over(); }));
        const auto read = [self, &handler](bool) { handler(self); };
        service.RequestCall(&context_, &stream_, queue, queue,
                            then([self, read, arrived = std::move(arrived)](bool ok) {
                                if (!ok) return;
                                self->stream_.Read(&self->request_, then(read));
                                self->resource_ = arrived(self->context_.peer());
                            }));
    }

    const std::string& method() const override { return context_.method(); }
    const std::string& resource() const override { return resource_; }

    Result<> parse(MessageLite& request) override {
        grpc::Slice bytes;
        if (request_.Valid() && request_.DumpToSingleSlice(&bytes).ok() &&
            request.ParseFromArray(bytes.begin(), static_cast<int>(bytes.size()))) {
            return {};
        }
        return fail(EINVAL, "the request is malformed")
            .with_fix("this socket speaks device plugin API v1beta1");
    }

    Clock::duration time_left(Clock::duration limit) const override {
        return std::min(limit, context_.deadline() - std::chrono::system_clock::now());
    }

    void reply(const MessageLite& response) override {
        stream_.WriteAndFinish(to_buffer(response.SerializeAsString()), {}, grpc::Status::OK,
                               keep_alive());
    }

    void refuse(const Error& error) override {
        stream_.Finish({status_code(error.code), error.message.c_str()}, keep_alive());
    }

    void end_stream() override {
        const std::lock_guard lock(mutex_);
        ending_ = true;
        write_next();
    }

    void stream(const std::string& message) override {
        const std::lock_guard lock(mutex_);
        waiting_ = to_buffer(message);
        write_next();
    }

    void when_over(std::function<void()> callback) override {
        std::unique_lock lock(mutex_);
        if (over_) {
            lock.unlock();
            callback();
        } else {
            when_over_ = std::move(callback);
        }
    }

private:
    void* keep_alive() {
        return then([self = shared_from_this()](bool) {});
    }

    // gRPC takes one write at a time.
    void write_next() {
        if (writing_ || over_ || (!waiting_.Valid() && !ending_)) return;
        writing_ = true;
        if (!waiting_.Valid()) return stream_.Finish(grpc::Status::OK, keep_alive());
        stream_.Write(waiting_, then([self = shared_from_this()](bool) {
                          const std::lock_guard lock(self->mutex_);
                          self->writing_ = false;
                          self->write_next();
                      }));
        waiting_.Clear();
    }

    void mark_over() {
        std::unique_lock lock(mutex_);
        over_ = true;
        const auto callback = std::exchange(when_over_, nullptr);
        lock.unlock();
        if (callback) callback();
    }

    grpc::GenericServerContext context_;
    grpc::GenericServerAsyncReaderWriter stream_{&context_};
    grpc::ByteBuffer request_;
    std::string resource_;

    std::mutex mutex_;
    grpc::ByteBuffer waiting_;
    bool writing_ = false;
    bool ending_ = false;
    bool over_ = false;
    std::function<void()> when_over_;
};

struct OutgoingCall {
    std::shared_ptr<grpc::Channel> channel;
    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
    grpc::ByteBuffer response;
    grpc::Status status;

    Result<std::string> result() const {
        if (!status.ok()) return fail(EIO, "the kubelet's answer: ", status.error_message());
        grpc::Slice bytes;
        if (!response.DumpToSingleSlice(&bytes).ok())
            return fail(EIO, "the kubelet sent no answer");
        return std::string(bytes.begin(), bytes.end());
    }
};

class GrpcRpc final : public Rpc {
public:
    GrpcRpc(EventLoop& loop, Handler handler) : loop_(loop), handler_(std::move(handler)) {}

    Result<> listen() {
        grpc::ServerBuilder builder;
        builder.RegisterAsyncGenericService(&service_);
        builder.SetMaxReceiveMessageSize(kMaxMessageSize);
        // A local socket has no bandwidth to estimate, and the probes would wake an idle plugin.
        builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
        builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
        queue_ = builder.AddCompletionQueue();
        server_ = builder.BuildAndStart();
        if (!server_) return fail(EIO, "cannot start gRPC").with_fix("its own message is above");
        await_call();
        std::thread([this] { run_steps(); }).detach();
        return {};
    }

    void serve(Fd connection, const std::string& resource) override {
        {
            const std::lock_guard lock(mutex_);
            // gRPC names the peer of such a connection after its fd.
            resources_["fd:" + std::to_string(connection.get())] = resource;
        }
        grpc::AddInsecureChannelFromFd(server_.get(), connection.release());
    }

    void call(Fd connection, const std::string& method, const MessageLite& request,
              Clock::duration timeout,
              std::function<void(const Result<std::string>&)> done) override {
        grpc::ChannelArguments arguments;
        arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
        arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
        arguments.SetMaxReceiveMessageSize(kMaxMessageSize);
        auto call = std::make_shared<OutgoingCall>();
        call->channel =
            grpc::CreateCustomInsecureChannelFromFd("kubelet", connection.release(), arguments);
        call->context.set_deadline(std::chrono::system_clock::now() + timeout);
        call->reader = grpc::GenericStub(call->channel)
                           .PrepareUnaryCall(&call->context, method,
                                             to_buffer(request.SerializeAsString()), queue_.get());
        call->reader->StartCall();
        call->reader->Finish(&call->response, &call->status,
                             then([this, call, done = std::move(done)](bool) {
                                 loop_.post([done, result = call->result()] { done(result); });
                             }));
    }

private:
    void await_call() {
        const auto arrived = [this](const std::string& peer) {
            await_call();
            const std::lock_guard lock(mutex_);
            return resources_[peer];
        };
        std::make_shared<Call>()->await(service_, queue_.get(), arrived, handler_);
    }

    void run_steps() {
        void* tag = nullptr;
        bool ok = false;
        while (queue_->Next(&tag, &ok)) {
            steps_made.load(std::memory_order_acquire);
            const std::unique_ptr<Step> step(static_cast<Step*>(tag));
            (*step)(ok);
        }
    }

    EventLoop& loop_;
    Handler handler_;
    grpc::AsyncGenericService service_;
    std::unique_ptr<grpc::ServerCompletionQueue> queue_;
    std::unique_ptr<grpc::Server> server_;
    std::mutex mutex_;
    std::map<std::string, std::string> resources_;  // by peer
};

}  // namespace

Result<std::unique_ptr<Rpc>> Rpc::start(EventLoop& loop, Handler handler) {
    auto rpc = std::make_unique<GrpcRpc>(loop, std::move(handler));
    if (auto listening = rpc->listen(); !listening) return listening.error();
    return std::unique_ptr<Rpc>(std::move(rpc));
}

}  // namespace verbshare::plugin
