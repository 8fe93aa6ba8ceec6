#pragma once

#include <grpcpp/support/async_stream.h>

#include <optional>

#include "plugin/kubelet/rpc.h"

namespace verbshare::plugin {

// One ListAndWatch call. Once it has arrived, only the loop uses it.
class ListStream : public std::enable_shared_from_this<ListStream> {
public:
    // gRPC wants this before the call arrives.
    void watch_for_end(EventLoop& loop) {
        loop_ = &loop;
        context.AsyncNotifyWhenDone(on_loop([](ListStream& self) {
            self.over_ = true;
            if (self.when_over) self.when_over();
        }));
    }

    // A serialized ListAndWatchResponse. For a slow reader, it replaces one that is still waiting.
    void send(const std::string& list) {
        const grpc::Slice bytes(list);
        unsent_.emplace(&bytes, 1);
        write_next();
    }

    // After the last list.
    void end(const Result<>& outcome = {}) {
        ending_ = to_status(outcome);
        write_next();
    }

    bool over() const { return over_; }

    grpc::ServerContext context;
    grpc::ByteBuffer request;
    grpc::ServerAsyncWriter<grpc::ByteBuffer> writer{&context};
    std::string resource;
    // Runs once the call has ended or the kubelet has gone.
    std::function<void()> when_over;

private:
    void* on_loop(void (*step)(ListStream&)) {
        return then([self = shared_from_this(), step](bool) {
            self->loop_->post([self, step] { step(*self); });
        });
    }

    // gRPC takes one write at a time.
    void write_next() {
        if (writing_ || over_ || (!unsent_ && !ending_)) return;
        writing_ = true;
        if (!unsent_) return writer.Finish(*ending_, on_loop([](ListStream&) {}));
        writer.Write(*std::exchange(unsent_, std::nullopt), on_loop([](ListStream& self) {
            self.writing_ = false;
            self.write_next();
        }));
    }

    EventLoop* loop_ = nullptr;
    std::optional<grpc::ByteBuffer> unsent_;
    std::optional<grpc::Status> ending_;
    bool writing_ = false;
    bool over_ = false;
};

}  // namespace verbshare::plugin
