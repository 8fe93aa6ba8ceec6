#include "tests/kubelet/kubelet.h"

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "proto/kubelet/device_plugin.grpc.pb.h"
#include "proto/kubelet/pod_resources.grpc.pb.h"

namespace verbshare::test {
namespace {

using namespace std::chrono_literals;

struct Connection {
    std::shared_ptr<grpc::Channel> channel;
    std::unique_ptr<v1beta1::DevicePlugin::Stub> stub;
    grpc::ClientContext watch;
    std::thread watcher;
};

Result<> to_result(const grpc::Status& status) {
    if (status.ok()) return {};
    const std::map<grpc::StatusCode, int> codes{{grpc::INVALID_ARGUMENT, EINVAL},
                                                {grpc::UNIMPLEMENTED, ENOSYS},
                                                {grpc::RESOURCE_EXHAUSTED, ENOSPC},
                                                {grpc::UNAVAILABLE, ETIMEDOUT},
                                                {grpc::DEADLINE_EXCEEDED, ETIME}};
    const auto known = codes.find(status.error_code());
    return fail(known == codes.end() ? EIO : known->second, status.error_message());
}

std::unique_ptr<grpc::Server> serve(grpc::Service& service, const Path& socket) {
    std::filesystem::create_directories(socket.parent_path());
    grpc::ServerBuilder builder;
    builder.AddListeningPort("unix:" + socket.native(), grpc::InsecureServerCredentials());
    builder.RegisterService(&service);
    auto server = builder.BuildAndStart();
    if (!server) throw std::runtime_error("cannot listen at " + socket.native());
    return server;
}

void shut_down(std::unique_ptr<grpc::Server>& server) {
    if (server) server->Shutdown(std::chrono::system_clock::now());
    server.reset();
}

class Lister final : public v1::PodResourcesLister::Service {
public:
    grpc::Status List(grpc::ServerContext*, const v1::ListPodResourcesRequest*,
                      v1::ListPodResourcesResponse* out) override {
        const std::lock_guard lock(mutex);
        ++calls;
        const auto now = Clock::now();
        tokens = std::min<double>(10, tokens + (now - std::exchange(counted, now)) / 10.0ms);
        if (refusing || tokens < 1) {
            ++refusals;
            return {grpc::RESOURCE_EXHAUSTED, "rejected by rate limit"};
        }
        --tokens;
        *out = pods;
        return grpc::Status::OK;
    }

    std::mutex mutex;
    v1::ListPodResourcesResponse pods;
    bool refusing = false;
    int calls = 0;
    int refusals = 0;
    double tokens = 0;
    Clock::time_point counted;
};

}  // namespace

class Kubelet::Server final : public v1beta1::Registration::Service {
public:
    // gRPC stays up through a restart, so that a benchmark never times its start.
    explicit Server(Path directory) : directory(std::move(directory)) { grpc_init(); }

    grpc::Status Register(grpc::ServerContext*, const v1beta1::RegisterRequest* request,
                          v1beta1::Empty*) override {
        const auto arrived = Clock::now();
        if (refusing) return {grpc::UNKNOWN, "the resource name is invalid"};
        if (request->version() != "v1beta1") return {grpc::UNKNOWN, "unsupported version"};
        grpc::ChannelArguments arguments;
        arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
        arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
        arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
        const auto plugin = std::make_shared<Connection>();
        plugin->channel =
            grpc::CreateCustomChannel("unix:" + (directory / request->endpoint()).native(),
                                      grpc::InsecureChannelCredentials(), arguments);
        plugin->stub = v1beta1::DevicePlugin::NewStub(plugin->channel);
        grpc::ClientContext context;
        context.set_deadline(std::chrono::system_clock::now() + 10s);
        v1beta1::DevicePluginOptions options;
        grpc::Status status = plugin->stub->GetDevicePluginOptions(&context, {}, &options);
        if (!status.ok()) return status;

        const std::lock_guard serial(registering);
        const std::string& resource = request->resource_name();
        disconnect(resource);
        const std::lock_guard lock(mutex);
        Advertised& known = resources[resource];
        known = {.options = options,
                 .list = known.list,
                 .registrations = known.registrations + 1,
                 .registered_at = arrived};
        plugin->watcher = std::thread([this, resource, &to = *plugin] { watch(resource, to); });
        connections[resource] = plugin;
        return grpc::Status::OK;
    }

    void disconnect(const std::string& resource) {
        std::unique_lock lock(mutex);
        const auto gone = connections.extract(resource);
        lock.unlock();
        if (gone.empty()) return;
        gone.mapped()->watch.TryCancel();
        gone.mapped()->watcher.join();
    }

    template <typename Call>
    Result<> call(const std::string& resource, Clock::duration timeout, Call call) {
        std::unique_lock lock(mutex);
        if (!resources[resource].watching || !connections.contains(resource)) {
            return fail(ENOENT, "no plugin serves ", resource);
        }
        const auto plugin = connections[resource];
        lock.unlock();
        grpc::ClientContext context;
        // The real kubelet gives most calls no deadline.
        if (timeout > 0s) context.set_deadline(std::chrono::system_clock::now() + timeout);
        return to_result(call(*plugin, &context));
    }

    const Path directory;
    std::atomic<bool> refusing = false;
    std::unique_ptr<grpc::Server> registration;
    Clock::time_point started_at;
    Lister lister;
    bool lister_absent = false;
    std::unique_ptr<grpc::Server> pod_resources;

    std::mutex registering;
    std::mutex mutex;
    std::condition_variable changed;
    std::map<std::string, Advertised> resources;
    std::map<std::string, std::shared_ptr<Connection>> connections;

private:
    void watch(const std::string& resource, Connection& plugin) {
        const auto stream = plugin.stub->ListAndWatch(&plugin.watch, {});
        for (v1beta1::ListAndWatchResponse list; stream->Read(&list);) {
            const std::lock_guard lock(mutex);
            Advertised& known = resources[resource];
            known.list = std::move(list);
            known.watching = true;
            if (++known.lists == 1) known.listed_at = Clock::now();
            changed.notify_all();
        }
        stream->Finish();
        const std::lock_guard lock(mutex);
        resources[resource].watching = false;
    }
};

Ids Advertised::ids() const {
    Ids all;
    for (const v1beta1::Device& device : list.devices()) {
        all.push_back(device.id());
    }
    return all;
}

Ids Advertised::healthy() const {
    Ids some;
    for (const v1beta1::Device& device : list.devices()) {
        if (device.health() == "Healthy") some.push_back(device.id());
    }
    return some;
}

Kubelet::Kubelet(const Path& root)
    : root_(root), server_(std::make_unique<Server>(device_plugin_dir())) {
    start();
}

Kubelet::~Kubelet() {
    stop();
}

void Kubelet::start() {
    for (const std::string& name : list_directory(device_plugin_dir())) {
        const Path path = device_plugin_dir() / name;
        if (std::filesystem::is_socket(path)) std::filesystem::remove(path);
    }
    if (!server_->lister_absent) {
        server_->pod_resources = serve(server_->lister, pod_resources_socket());
    }
    server_->started_at = Clock::now();
    server_->registration = serve(*server_, device_plugin_dir() / "kubelet.sock");
}

void Kubelet::stop() {
    shut_down(server_->registration);
    shut_down(server_->pod_resources);
    while (!server_->connections.empty()) {
        server_->disconnect(std::string(server_->connections.begin()->first));
    }
    const std::lock_guard lock(server_->mutex);
    server_->resources.clear();
}

Clock::time_point Kubelet::started_at() const {
    return server_->started_at;
}

void Kubelet::drop(const std::string& resource) {
    const std::lock_guard serial(server_->registering);
    server_->disconnect(resource);
}

void Kubelet::refuse_registrations(bool refuse) {
    server_->refusing = refuse;
}

Advertised Kubelet::advertised(const std::string& resource) const {
    const std::lock_guard lock(server_->mutex);
    return server_->resources[resource];
}

Result<Advertised> Kubelet::await(const std::string& resource, const Condition& condition,
                                  std::chrono::seconds limit) const {
    std::unique_lock lock(server_->mutex);
    const bool met = server_->changed.wait_for(lock, limit, [&] {
        const Advertised& known = server_->resources[resource];
        return known.watching && (!condition || condition(known));
    });
    const Advertised& known = server_->resources[resource];
    if (met) return known;
    if (!known.watching) return fail(ETIME, "no plugin serves ", resource);
    return fail(ETIME, resource, " still lists ", known.healthy().size(), " healthy IDs of ",
                known.list.devices_size());
}

Result<Ids> Kubelet::prefer(const std::string& resource, const Ids& available, const Ids& required,
                            int size) const {
    v1beta1::PreferredAllocationRequest request;
    auto& container = *request.add_container_requests();
    container.mutable_available_deviceids()->Assign(available.begin(), available.end());
    container.mutable_must_include_deviceids()->Assign(required.begin(), required.end());
    container.set_allocation_size(size);
    v1beta1::PreferredAllocationResponse response;
    const auto done = server_->call(resource, 0s, [&](Connection& plugin, auto* context) {
        return plugin.stub->GetPreferredAllocation(context, request, &response);
    });
    if (!done) return done.error();
    if (response.container_responses_size() != 1)
        return fail(EPROTO, "not one answer for one container");
    const auto& chosen = response.container_responses(0).deviceids();
    return Ids(chosen.begin(), chosen.end());
}

Result<v1beta1::ContainerAllocateResponse> Kubelet::allocate(const std::string& resource,
                                                             const Ids& ids) const {
    v1beta1::AllocateRequest request;
    request.add_container_requests()->mutable_devices_ids()->Assign(ids.begin(), ids.end());
    v1beta1::AllocateResponse response;
    const auto done = server_->call(resource, 0s, [&](Connection& plugin, auto* context) {
        return plugin.stub->Allocate(context, request, &response);
    });
    if (!done) return done.error();
    if (response.container_responses_size() != 1)
        return fail(EPROTO, "not one answer for one container");
    return std::move(*response.mutable_container_responses(0));
}

Result<> Kubelet::pre_start(const std::string& resource, const Ids& ids,
                            std::chrono::milliseconds timeout) const {
    v1beta1::PreStartContainerRequest request;
    request.mutable_devices_ids()->Assign(ids.begin(), ids.end());
    v1beta1::PreStartContainerResponse response;
    return server_->call(resource, timeout, [&](Connection& plugin, auto* context) {
        return plugin.stub->PreStartContainer(context, request, &response);
    });
}

Result<> Kubelet::call(const std::string& resource, const std::string& method,
                       const std::string& bytes) const {
    const grpc::Slice slice(bytes);
    return server_->call(resource, 60s, [&](Connection& plugin, grpc::ClientContext* context) {
        grpc::CompletionQueue queue;
        grpc::ByteBuffer response;
        grpc::Status status;
        const auto reader = grpc::GenericStub(plugin.channel)
                                .PrepareUnaryCall(context, "/v1beta1.DevicePlugin/" + method,
                                                  grpc::ByteBuffer(&slice, 1), &queue);
        reader->StartCall();
        reader->Finish(&response, &status, &status);
        void* tag = nullptr;
        bool ok = false;
        queue.Next(&tag, &ok);
        queue.Shutdown();
        return status;
    });
}

void Kubelet::write_checkpoint() const {
    std::ignore = replace_file(device_plugin_dir() / "kubelet_internal_checkpoint", "", 0600);
}

void Kubelet::set_pod_list(v1::ListPodResourcesResponse pods) {
    const std::lock_guard lock(server_->lister.mutex);
    server_->lister.pods = std::move(pods);
}

void Kubelet::set_pod_resources(PodResources mode) {
    server_->lister_absent = mode == PodResources::kAbsent;
    if (server_->lister_absent) {
        shut_down(server_->pod_resources);
    } else if (!server_->pod_resources) {
        server_->pod_resources = serve(server_->lister, pod_resources_socket());
    }
    const std::lock_guard lock(server_->lister.mutex);
    server_->lister.refusing = mode == PodResources::kRefused;
}

int Kubelet::pod_list_calls() const {
    const std::lock_guard lock(server_->lister.mutex);
    return server_->lister.calls;
}

int Kubelet::pod_list_refusals() const {
    const std::lock_guard lock(server_->lister.mutex);
    return server_->lister.refusals;
}

}  // namespace verbshare::test
