#include "plugin/kubelet/device_plugin.h"

#include <grpcpp/server_posix.h>

#include "base/host/log.h"
#include "plugin/kubelet/client.h"
#include "plugin/kubelet/messages.h"
#include "proto/container_edits.h"
#include "proto/kubelet/server.h"

namespace verbshare::plugin {
namespace {

using namespace std::chrono_literals;

// The kubelet's deadline for PreStartContainer.
constexpr Clock::duration kPreStartLimit = 30s;
// Each holds a thread. A node has fewer pods, and the kubelet tries a refused start again.
constexpr int kMaxStartsUnderWay = 256;
// A grant's whole name is as good as its credential.
constexpr size_t kLoggedNameLength = 8;

grpc::StatusCode status_code(int error) {
    if (error == EINVAL) return grpc::INVALID_ARGUMENT;
    if (error == ENOSPC || error == EDQUOT) return grpc::RESOURCE_EXHAUSTED;
    return error == ETIME || error == ETIMEDOUT ? grpc::UNAVAILABLE : grpc::FAILED_PRECONDITION;
}

}  // namespace

Result<> DevicePlugin::start() {
    grpc::ServerBuilder builder;
    builder.RegisterService(this);
    builder.SetMaxReceiveMessageSize(kMaxMessageSize);
    server_ = start_local_server(builder);
    if (!server_) return fail(EIO, "cannot start gRPC").with_fix("its own message is above");
    return {};
}

void DevicePlugin::adopt(Fd connection, const std::string& resource) {
    {
        const std::lock_guard lock(mutex_);
        // gRPC names the peer of such a connection after its fd.
        resources_["fd:" + std::to_string(connection.get())] = resource;
    }
    grpc::AddInsecureChannelFromFd(server_.get(), connection.release());
}

std::string DevicePlugin::resource_of(const Context& context) {
    const std::lock_guard lock(mutex_);
    return resources_[context.peer()];
}

DevicePlugin::Inventory DevicePlugin::inventory(const Inventory& known) {
    std::unique_lock lock(mutex_);
    inventory_changed_.wait_for(lock, 1s, [&] { return inventory_ != known; });
    return inventory_;
}

void DevicePlugin::set_inventory(pb::Inventory inventory) {
    const std::lock_guard lock(mutex_);
    inventory_ = std::make_shared<pb::Inventory>(std::move(inventory));
    inventory_changed_.notify_all();
}

grpc::Status DevicePlugin::GetDevicePluginOptions(Context* context, const v1beta1::Empty*,
                                                  v1beta1::DevicePluginOptions* response) {
    *response = plugin_options();
    return answer(resource_of(*context), "GetDevicePluginOptions", {});
}

grpc::Status DevicePlugin::ListAndWatch(Context* context, const v1beta1::Empty*,
                                        ListWriter* writer) {
    const std::string resource = resource_of(*context);
    const Endpoint::Stream stream = on_loop(the_.loop, [&] {
        return the_.endpoints.contains(resource) ? the_.endpoints.at(resource)->add_stream()
                                                 : Endpoint::Stream();
    });
    grpc::Status status = answer(resource, "ListAndWatch",
                                 stream.expired() ? no_longer_offered(resource) : Result<>());
    Inventory known;
    std::optional<std::string> sent;
    // gRPC cannot wake a call that is cancelled, so this looks every second.
    for (bool last = !status.ok(); !last && !context->IsCancelled();) {
        last = stream.expired();
        const Inventory before = std::exchange(known, inventory(known));
        if (known == before) continue;
        const auto list = list_units(*known, resource);
        std::string bytes = list.SerializeAsString();
        if (bytes != sent) writer->Write(list);
        sent = std::move(bytes);
    }
    on_loop(the_.loop, [&] {
        if (!stream.expired()) the_.endpoints.at(resource)->remove_stream(stream);
    });
    return status;
}

grpc::Status DevicePlugin::GetPreferredAllocation(
    Context* context, const v1beta1::PreferredAllocationRequest* request,
    v1beta1::PreferredAllocationResponse* response) {
    const std::string resource = resource_of(*context);
    return answer(resource, "GetPreferredAllocation", prefer(resource, *request, *response));
}

Result<> DevicePlugin::prefer(const std::string& name,
                              const v1beta1::PreferredAllocationRequest& request,
                              v1beta1::PreferredAllocationResponse& response) {
    const auto offered = inventory();
    const pb::Resource* resource = find_resource(*offered, name);
    if (resource == nullptr) return no_longer_offered(name);
    const pb::Resource* sibling = find_sibling(*offered, *resource);
    const auto beside =
        sibling != nullptr ? admission_.devices_of(sibling->name(), name) : std::set<std::string>();
    const auto owners = the_.pods.list();

    for (const auto& container : request.container_requests()) {
        // These need not be listed: the kubelet's list may be a moment old, and an error would fail
        // the pod.
        auto available = parse_units(container.available_deviceids());
        if (!available) return available.error();
        auto required = parse_units(container.must_include_deviceids());
        if (!required) return required.error();
        const int size = container.allocation_size();
        if (size < 0) return fail(EINVAL, "cannot choose ", size, " units");
        const SiblingHints hints = on_loop(the_.loop, [&] {
            note_new_grants();
            the_.tracker.note_request(name, *available, *required, owners.get());
            return sibling != nullptr
                       ? sibling_hints(*sibling, beside, the_.tracker.usage(*sibling))
                       : SiblingHints{};
        });
        const auto chosen = place({.available = std::move(*available),
                                   .required = std::move(*required),
                                   .size = static_cast<size_t>(size),
                                   .placement = resource->placement(),
                                   .sibling = hints});
        if (!chosen) return chosen.error();
        auto& preferred = *response.add_container_responses();
        for (const Unit& unit : *chosen) {
            preferred.add_deviceids(unit_id(unit));
        }
    }
    return {};
}

grpc::Status DevicePlugin::Allocate(Context* context, const v1beta1::AllocateRequest* request,
                                    v1beta1::AllocateResponse* response) {
    const std::string resource = resource_of(*context);
    const Result<> outcome = allocate(resource, *request, *response);
    if (!outcome) the_.loop.post(the_.allocated);
    return answer(resource, "Allocate", outcome);
}

// It holds up every admission on the node, so it waits for neither the loop nor the agent.
Result<> DevicePlugin::allocate(const std::string& name, const v1beta1::AllocateRequest& request,
                                v1beta1::AllocateResponse& response) {
    const auto offered = inventory();
    const pb::Resource* resource = find_resource(*offered, name);
    if (resource == nullptr) return no_longer_offered(name);

    // All are checked before any is written.
    std::vector<std::vector<Unit>> containers;
    for (const auto& container : request.container_requests()) {
        auto units = parse_listed_units(container.devices_ids(), *resource);
        if (!units) return units.error();
        containers.push_back(std::move(*units));
    }
    const std::string& version = offered->pod_files();
    const Path pod_files = version.empty() ? Path() : the_.state.pod_files() / version;
    for (const std::vector<Unit>& units : containers) {
        pb::GrantRecord record = make_record(*resource, units);
        record.set_pod_files(version);
        const auto grant = the_.writer.write(record);
        if (!grant) return grant.error();
        *response.add_container_responses() =
            container_edits(*resource, units, the_.state.grants() / *grant, pod_files);
        admission_.note_allocated(name, units);
        // A loop that woke to work on each would take the core before the answer has gone.
        const std::lock_guard lock(mutex_);
        if (new_grants_.empty()) the_.loop.post(the_.allocated);
        new_grants_.push_back({*grant, std::move(record), units, Clock::now()});
    }
    return {};
}

void DevicePlugin::note_new_grants() {
    std::unique_lock lock(mutex_);
    const std::vector<NewGrant> grants = std::exchange(new_grants_, {});
    lock.unlock();
    for (const auto& [name, record, units, made] : grants) {
        the_.tracker.add(name, record, made);
        std::string devices;
        for (const auto& [address, count] : count_by_device(units)) {
            devices += (devices.empty() ? "" : ",") + (address.empty() ? "all" : address);
        }
        log::info("granted", {{"resource", record.resource()},
                              {"units", std::to_string(units.size())},
                              {"device", devices},
                              {"grant", name.substr(0, kLoggedNameLength)}});
    }
}

grpc::Status DevicePlugin::PreStartContainer(Context* context,
                                             const v1beta1::PreStartContainerRequest* request,
                                             v1beta1::PreStartContainerResponse*) {
    const std::string resource = resource_of(*context);
    const Result<> outcome =
        ++starts_under_way_ <= kMaxStartsUnderWay
            ? pre_start(resource, request->devices_ids(), answer_by(*context, kPreStartLimit))
            : fail(ETIME, kMaxStartsUnderWay, " containers are starting already")
                  .with_fix("the kubelet will try again");
    --starts_under_way_;
    return answer(resource, "PreStartContainer", outcome);
}

Result<> DevicePlugin::pre_start(const std::string& resource, const Ids& ids,
                                 Clock::time_point deadline) {
    if (is_of_earlier_plugin(*inventory(), resource, ids)) return {};
    // These need not be listed either: a grant is honoured after its pool has shrunk.
    const auto units = parse_units(ids);
    if (!units) return units.error();
    const auto owners = the_.pods.list();
    const auto grants = on_loop(the_.loop, [&] {
        note_new_grants();
        if (owners) the_.tracker.note_owners(*owners);
        return the_.tracker.start(resource, *units, owners.get(), Clock::now());
    });
    if (!grants) return grants.error();
    the_.reporter.wake();

    const Result<> prepared = the_.agent.prepare_lease(*grants, deadline);
    const Owner* owner = owners ? find_owner(*owners, resource, *units) : nullptr;
    if (prepared || owner == nullptr) return prepared;
    const pb::Container& name = owner->container;
    return prepared.error().within(name.namespace_(), "/", name.pod(), "/", name.name());
}

// Counts the call, and logs a refusal.
grpc::Status DevicePlugin::answer(const std::string& resource, const char* method,
                                  const Result<>& outcome) {
    calls_.count(resource, method, static_cast<bool>(outcome));
    if (outcome) return grpc::Status::OK;
    log::warn(
        "call refused",
        {{"resource", resource}, {"method", method}, {"reason", outcome.error().message.view()}});
    return {status_code(outcome.code()), outcome.error().within("verbshare").message.c_str()};
}

}  // namespace verbshare::plugin
