#include "plugin/device_service.h"

#include "base/host/log.h"
#include "plugin/container_start.h"
#include "plugin/endpoint.h"

namespace verbshare::plugin {
namespace {

constexpr std::string_view kService = "/v1beta1.DevicePlugin/";
// The kubelet's deadline for PreStartContainer.
constexpr auto kPreStartLimit = std::chrono::seconds(30);
constexpr auto kDraftDelay = std::chrono::milliseconds(10);
// A grant's whole name is as good as its credential.
constexpr size_t kLoggedNameLength = 8;

std::string_view method_of(const RpcCall& call) {
    const std::string_view path = call.method();
    return path.starts_with(kService) ? path.substr(kService.size()) : "";
}

}  // namespace

Error no_longer_offered(const std::string& resource) {
    return fail(ENOENT, resource, " is no longer offered on this node")
        .with_fix("see verbsharectl status");
}

DeviceService::DeviceService(EventLoop& loop, StateDir state, GrantWriter& grants, PodLister& pods,
                             Watch watch)
    : loop_(loop),
      state_(std::move(state)),
      grants_(grants),
      pods_(pods),
      watch_(std::move(watch)) {}

std::shared_ptr<const pb::Inventory> DeviceService::inventory() const {
    const std::lock_guard lock(inventory_mutex_);
    return inventory_;
}

void DeviceService::set_inventory(pb::Inventory inventory) {
    const std::lock_guard lock(inventory_mutex_);
    inventory_ = std::make_shared<pb::Inventory>(std::move(inventory));
}

void DeviceService::handle(const Call& call) {
    const std::string_view method = method_of(*call);
    if (method == "Allocate") return allocate(call);
    if (method == "GetDevicePluginOptions") return reply(call, plugin_options());
    if (method == "GetPreferredAllocation") return loop_.post([this, call] { prefer(call); });
    if (method == "PreStartContainer") return loop_.post([this, call] { pre_start(call); });
    if (method == "ListAndWatch") {
        return loop_.post([this, call] {
            if (auto watched = watch_(call); !watched) return refuse(call, watched.error());
            count(*call, true);
        });
    }
    call->refuse(
        fail(ENOSYS, "no such method").with_fix("this socket speaks device plugin API v1beta1"));
}

void DeviceService::allocate(const Call& call) {
    v1beta1::AllocateResponse response;
    auto grants = write_grants(*call, response);
    if (!grants) return refuse(call, grants.error());
    call->reply(response);
    loop_.post([this, call, made = std::move(*grants)] { after_allocate(call, made); });
}

Result<std::vector<DeviceService::Grant>> DeviceService::write_grants(
    RpcCall& call, v1beta1::AllocateResponse& response) {
    v1beta1::AllocateRequest request;
    if (auto parsed = call.parse(request); !parsed) return parsed.error();
    const auto offered = inventory();
    const pb::Resource* resource = find_resource(*offered, call.resource());
    if (resource == nullptr) return no_longer_offered(call.resource());

    // All are checked before any is written.
    std::vector<Grant> grants;
    for (const v1beta1::DeviceIds& container : request.containers()) {
        auto units = parse_listed_units(container.ids(), *resource);
        if (!units) return units.error();
        grants.push_back({std::move(*units)});
    }
    const std::string& version = offered->pod_files();
    const Path pod_files = version.empty() ? Path() : state_.pod_files() / version;
    for (Grant& grant : grants) {
        pb::GrantRecord record;
        record.set_resource(resource->name());
        record.set_pool(resource->pool());
        record.set_pod_files(version);
        for (const Unit& unit : grant.units) {
            record.add_units(unit_id(unit));
        }
        auto directory = grants_.write(std::move(record));
        if (!directory) return directory.error();
        grant.directory = std::move(*directory);
        *response.add_containers() =
            container_edits(*resource, grant.units, grant.directory, pod_files);
    }
    return grants;
}

void DeviceService::after_allocate(const Call& call, const std::vector<Grant>& grants) {
    count(*call, true);
    for (const Grant& grant : grants) {
        admissions_.note_allocated(call->resource(), grant.units, Clock::now());
        std::string devices;
        for (const auto& [address, units] : count_by_device(grant.units)) {
            devices += (devices.empty() ? "" : ",") + address;
        }
        log::info("granted",
                  {{"resource", call->resource()},
                   {"units", std::to_string(grant.units.size())},
                   {"device", devices},
                   {"grant", grant.directory.filename().native().substr(0, kLoggedNameLength)}});
    }
    prepare_drafts_soon();
    pods_.follow();
}

// A draft costs more than the call that uses it. Made at once, it would take a core from the
// kubelet while that reads the answer.
void DeviceService::prepare_drafts_soon() {
    if (drafting_) return;
    drafting_ = loop_.after(kDraftDelay, [this] {
        drafting_.reset();
        grants_.prepare_drafts();
    });
}

void DeviceService::prefer(const Call& call) {
    const auto answer = [this, call, asked = Clock::now()](const OwnersList& owners) {
        const auto response = choose(*call, owners.get(), asked);
        if (!response) return refuse(call, response.error());
        reply(call, *response);
    };
    const auto offered = inventory();
    const pb::Resource* resource = find_resource(*offered, call->resource());
    const bool kinds_could_part = resource != nullptr && resource->offers_size() > 1 &&
                                  find_sibling(*offered, *resource) != nullptr;
    if (kinds_could_part) return pods_.list(answer);
    answer(nullptr);
}

Result<v1beta1::PreferenceResponse> DeviceService::choose(RpcCall& call, const Owners* owners,
                                                          Clock::time_point asked) {
    v1beta1::PreferenceRequest request;
    if (auto parsed = call.parse(request); !parsed) return parsed.error();
    const auto offered = inventory();
    const pb::Resource* resource = find_resource(*offered, call.resource());
    if (resource == nullptr) return no_longer_offered(call.resource());
    const pb::Resource* sibling = find_sibling(*offered, *resource);

    v1beta1::PreferenceResponse response;
    for (const auto& container : request.containers()) {
        // These need not be listed: the kubelet's list may be a moment old, and an error would fail
        // the pod.
        auto available = parse_units(container.available());
        if (!available) return available.error();
        auto required = parse_units(container.required());
        if (!required) return required.error();
        if (container.size() < 0) return fail(EINVAL, "cannot choose ", container.size(), " units");
        admissions_.note_available(resource->name(), *available);
        const auto chosen = place(
            {.available = std::move(*available),
             .required = std::move(*required),
             .size = static_cast<size_t>(container.size()),
             .placement = resource->placement(),
             .sibling = sibling != nullptr ? admissions_.hints(*resource, *sibling, owners, asked)
                                           : SiblingHints{}});
        if (!chosen) return chosen.error();
        v1beta1::DeviceIds& ids = *response.add_containers();
        for (const Unit& unit : *chosen) {
            ids.add_ids(unit_id(unit));
        }
    }
    return response;
}

void DeviceService::pre_start(const Call& call) {
    v1beta1::DeviceIds request;
    if (auto parsed = call->parse(request); !parsed) return refuse(call, parsed.error());
    // These need not be listed either: a grant is honoured after its pool has shrunk.
    auto units = parse_units(request.ids());
    if (!units) return refuse(call, units.error());
    if (units->empty()) return refuse(call, no_units());
    // Early enough that the pod's event has our reason, and not just the kubelet's timeout.
    const auto deadline = Clock::now() + call->time_left(kPreStartLimit) * 5 / 6;
    start_container(loop_, state_, pods_,
                    {call->resource(), std::move(*units), deadline, [this, call](const auto& done) {
                         if (!done) return refuse(call, done.error());
                         reply(call, v1beta1::Empty());
                     }});
}

void DeviceService::reply(const Call& call, const google::protobuf::MessageLite& response) {
    call->reply(response);
    loop_.post([this, call] { count(*call, true); });
}

void DeviceService::refuse(const Call& call, const Error& error) {
    call->refuse(error.within("verbshare"));
    loop_.post([this, call, error] {
        count(*call, false);
        log::warn("call refused", {{"resource", call->resource()},
                                   {"method", method_of(*call)},
                                   {"reason", error.message.view()}});
    });
}

void DeviceService::count(const RpcCall& call, bool ok) {
    const std::string method(method_of(call));
    ++calls_[{call.resource(), method, ok}];
    // A counter that starts at 1 shows no increase.
    calls_.try_emplace({call.resource(), method, !ok}, 0);
}

}  // namespace verbshare::plugin
