// The floor: a device plugin that does nothing, to show what gRPC alone costs.
#include <grpcpp/grpcpp.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <iostream>

#include "proto/kubelet/device_plugin.grpc.pb.h"

namespace {

class NullPlugin final : public v1beta1::DevicePlugin::CallbackService {
public:
    explicit NullPlugin(const v1beta1::ListAndWatchResponse& list) : list_(list) {}

private:
    using Context = grpc::CallbackServerContext;

    struct Stream final : grpc::ServerWriteReactor<v1beta1::ListAndWatchResponse> {
        explicit Stream(const v1beta1::ListAndWatchResponse& list) { StartWrite(&list); }
        void OnCancel() override { Finish(grpc::Status::CANCELLED); }
        void OnDone() override { delete this; }
    };

    static grpc::ServerUnaryReactor* finish(Context* context) {
        grpc::ServerUnaryReactor* reply = context->DefaultReactor();
        reply->Finish(grpc::Status::OK);
        return reply;
    }

    grpc::ServerUnaryReactor* GetDevicePluginOptions(Context* context, const v1beta1::Empty*,
                                                     v1beta1::DevicePluginOptions*) override {
        return finish(context);
    }

    grpc::ServerUnaryReactor* Allocate(Context* context, const v1beta1::AllocateRequest* request,
                                       v1beta1::AllocateResponse* response) override {
        for (int i = 0; i < request->container_requests_size(); ++i) {
            response->add_container_responses();
        }
        return finish(context);
    }

    grpc::ServerWriteReactor<v1beta1::ListAndWatchResponse>* ListAndWatch(
        Context*, const v1beta1::Empty*) override {
        return new Stream(list_);
    }

    const v1beta1::ListAndWatchResponse& list_;
};

grpc::Status register_with_kubelet(const std::string& directory, const std::string& resource) {
    grpc::ChannelArguments arguments;
    // The socket appears a moment before it accepts connections, and the default retry takes 1 s.
    arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
    const auto kubelet = v1beta1::Registration::NewStub(grpc::CreateCustomChannel(
        "unix:" + directory + "/kubelet.sock", grpc::InsecureChannelCredentials(), arguments));
    v1beta1::RegisterRequest request;
    request.set_version("v1beta1");
    request.set_endpoint("null.sock");
    request.set_resource_name(resource);
    grpc::ClientContext context;
    context.set_wait_for_ready(true);
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(10));
    v1beta1::Empty nothing;
    return kubelet->Register(&context, request, &nothing);
}

bool await_new_kubelet(int inotify) {
    alignas(inotify_event) std::array<char, 4096> buffer;
    for (ssize_t size = 0; (size = read(inotify, buffer.data(), buffer.size())) > 0;) {
        for (const char* at = buffer.data(); at < buffer.data() + size;) {
            const auto* event = reinterpret_cast<const inotify_event*>(at);
            if (event->len > 0 && std::string_view(event->name) == "kubelet.sock") return true;
            at += sizeof *event + event->len;
        }
    }
    return false;
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 4) {
        std::cerr << "usage: null-plugin DEVICE_PLUGIN_DIR RESOURCE DEVICES\n";
        return 2;
    }
    const std::string directory = argv[1];
    v1beta1::ListAndWatchResponse list;
    for (long left = strtol(argv[3], nullptr, 10); left > 0; --left) {
        v1beta1::Device& device = *list.add_devices();
        device.set_id(std::to_string(left));
        device.set_health("Healthy");
    }
    const int inotify = inotify_init1(IN_CLOEXEC);
    if (inotify_add_watch(inotify, directory.c_str(), IN_CREATE) < 0) {
        std::cerr << "null-plugin: cannot watch " << directory << '\n';
        return 1;
    }

    grpc_init();  // keeps the library up from one server to the next
    for (bool running = true; running;) {
        NullPlugin plugin(list);
        grpc::ServerBuilder builder;
        builder.AddListeningPort("unix:" + directory + "/null.sock",
                                 grpc::InsecureServerCredentials());
        builder.RegisterService(&plugin);
        const auto server = builder.BuildAndStart();
        if (!server) return 1;
        const grpc::Status status = register_with_kubelet(directory, argv[2]);
        if (!status.ok()) std::cerr << "null-plugin: " << status.error_message() << '\n';
        running = status.ok() && await_new_kubelet(inotify);
        server->Shutdown(std::chrono::system_clock::now());
    }
    return 1;
}
