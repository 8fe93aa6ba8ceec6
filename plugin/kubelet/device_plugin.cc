#include "plugin/kubelet/device_plugin.h"

#include "base/host/log.h"
#include "plugin/allocation/inventory.h"
#include "plugin/kubelet/endpoint.h"
#include "plugin/kubelet/messages.h"
#include "proto/problem.h"

namespace verbshare::plugin {
namespace {

using namespace std::chrono_literals;

constexpr const char* kPrefer = "GetPreferredAllocation";
constexpr const char* kPreStart = "PreStartContainer";
// The kubelet's deadline for PreStartContainer.
constexpr Clock::duration kPreStartLimit = 30s;
constexpr auto kAgentRetryPause = 100ms;
// A grant's whole name is as good as its credential.
constexpr size_t kLoggedNameLength = 8;

// ServerContext::deadline() would go by the wall clock.
Clock::duration time_left(const grpc::ServerContext& context) {
    const gpr_timespec left = gpr_convert_clock_type(context.raw_deadline(), GPR_TIMESPAN);
    return left.tv_sec >= kPreStartLimit / 1s ? kPreStartLimit
                                              : 1s * left.tv_sec + 1ns * left.tv_nsec;
}

}  // namespace

Result<> DevicePlugin::start() {
    Rpc& rpc = parts_.rpc;
    if (auto started = rpc.start(service_); !started) return started;
    const auto on_loop = [this](auto method) {
        return [this, method](const auto& call) {
            parts_.loop.post([this, method, call] { (this->*method)(call); });
        };
    };
    rpc.serve<OptionsCall>(service_, &Service::RequestGetDevicePluginOptions,
                           [this](const auto& call) {
                               call->response = plugin_options();
                               finish(call, "GetDevicePluginOptions", {});
                           });
    rpc.serve<ListStream>(service_, &Service::RequestListAndWatch,
                          on_loop(&DevicePlugin::list_and_watch));
    rpc.serve<PreferCall>(service_, &Service::RequestGetPreferredAllocation,
                          on_loop(&DevicePlugin::prefer));
    rpc.serve<AllocateCall>(service_, &Service::RequestAllocate,
                            [this](const auto& call) { allocate(call); });
    rpc.serve<PreStartCall>(service_, &Service::RequestPreStartContainer,
                            on_loop(&DevicePlugin::pre_start));
    return {};
}

std::shared_ptr<const pb::Inventory> DevicePlugin::inventory() const {
    const std::lock_guard lock(inventory_mutex_);
    return inventory_;
}

void DevicePlugin::set_inventory(pb::Inventory inventory) {
    const std::lock_guard lock(inventory_mutex_);
    inventory_ = std::make_shared<pb::Inventory>(std::move(inventory));
}

void DevicePlugin::list_and_watch(const std::shared_ptr<ListStream>& stream) {
    const Result<> watched = events_.watched(stream);
    if (!watched) stream->end(watched);
    count(stream->resource, "ListAndWatch", watched);
}

void DevicePlugin::prefer(const std::shared_ptr<PreferCall>& call) {
    const auto answer = [this, call, asked = Clock::now()](const Owners* owners) {
        call->waiting.reset();
        finish(call, kPrefer, choose(*call, owners, asked));
    };
    const auto offered = inventory();
    const pb::Resource* resource = find_resource(*offered, call->resource);
    const bool kinds_could_part = resource != nullptr && resource->offers_size() > 1 &&
                                  find_sibling(*offered, *resource) != nullptr;
    if (!kinds_could_part) return answer(nullptr);
    call->waiting = parts_.pods.list(answer);
}

Result<> DevicePlugin::choose(PreferCall& call, const Owners* owners, Clock::time_point asked) {
    const auto offered = inventory();
    const pb::Resource* resource = find_resource(*offered, call.resource);
    if (resource == nullptr) return no_longer_offered(call.resource);
    const pb::Resource* sibling = find_sibling(*offered, *resource);

    for (const auto& container : call.request.container_requests()) {
        // These need not be listed: the kubelet's list may be a moment old, and an error would fail
        // the pod.
        auto available = parse_units(container.available_deviceids());
        if (!available) return available.error();
        auto required = parse_units(container.must_include_deviceids());
        if (!required) return required.error();
        const int size = container.allocation_size();
        if (size < 0) return fail(EINVAL, "cannot choose ", size, " units");
        siblings_.note_available(resource->name(), *available);
        const auto chosen = place(
            {.available = std::move(*available),
             .required = std::move(*required),
             .size = static_cast<size_t>(size),
             .placement = resource->placement(),
             .sibling = sibling != nullptr ? siblings_.hints(*resource, *sibling, owners, asked)
                                           : SiblingHints{}});
        if (!chosen) return chosen.error();
        auto& response = *call.response.add_container_responses();
        for (const Unit& unit : *chosen) {
            response.add_deviceids(unit_id(unit));
        }
    }
    return {};
}

void DevicePlugin::allocate(const std::shared_ptr<AllocateCall>& call) {
    std::vector<NewGrant> grants;
    finish(call, "Allocate", write_grants(*call, grants));
    // This thread passes on the kubelet's next call, so the loop hears of these grants first.
    parts_.loop.post([this, grants = std::move(grants)] {
        for (const NewGrant& grant : grants) {
            if (!grant.name.empty()) note_grant(grant);
        }
        events_.allocated();
    });
}

Result<> DevicePlugin::write_grants(AllocateCall& call, std::vector<NewGrant>& grants) {
    const auto offered = inventory();
    const pb::Resource* resource = find_resource(*offered, call.resource);
    if (resource == nullptr) return no_longer_offered(call.resource);

    // All are checked before any is written.
    for (const auto& container : call.request.container_requests()) {
        auto units = parse_listed_units(container.devices_ids(), *resource);
        if (!units) return units.error();
        grants.push_back({std::move(*units)});
    }
    const std::string& version = offered->pod_files();
    const Path pod_files = version.empty() ? Path() : state_.pod_files() / version;
    for (NewGrant& grant : grants) {
        grant.record.set_resource(resource->name());
        grant.record.set_pool(resource->pool());
        grant.record.set_pod_files(version);
        for (const Unit& unit : grant.units) {
            grant.record.add_units(unit_id(unit));
        }
        auto name = parts_.writer.write(grant.record);
        if (!name) return name.error();
        grant.name = std::move(*name);
        *call.response.add_container_responses() =
            container_edits(*resource, grant.units, state_.grants() / grant.name, pod_files);
    }
    return {};
}

void DevicePlugin::note_grant(const NewGrant& grant) {
    parts_.tracker.add(grant.name, grant.record, Clock::now());
    siblings_.note_allocated(grant.record.resource(), grant.units, Clock::now());
    std::string devices;
    for (const auto& [address, units] : count_by_device(grant.units)) {
        devices += (devices.empty() ? "" : ",") + address;
    }
    log::info("granted", {{"resource", grant.record.resource()},
                          {"units", std::to_string(grant.units.size())},
                          {"device", devices},
                          {"grant", grant.name.substr(0, kLoggedNameLength)}});
}

void DevicePlugin::pre_start(const std::shared_ptr<PreStartCall>& call) {
    // These need not be listed either: a grant is honoured after its pool has shrunk.
    auto units = parse_units(call->request.devices_ids());
    if (!units) return finish(call, kPreStart, units.error());
    if (parts_.agent.trouble().code() == ENOSYS)
        return finish(call, kPreStart, parts_.agent.trouble());
    // Early enough that the pod's event has our reason, and not just the kubelet's timeout.
    const auto deadline = Clock::now() + time_left(call->context) * 5 / 6;

    call->waiting = parts_.pods.list([this, call, deadline,
                                      units = std::move(*units)](const Owners* owners) {
        call->waiting.reset();
        if (owners != nullptr) parts_.tracker.note_owners(*owners);
        const auto grants = parts_.tracker.start(call->resource, units, owners, Clock::now());
        if (!grants) return finish(call, kPreStart, grants.error());
        parts_.agent.tell_uses(parts_.tracker.uses());

        Start start{.call = call, .deadline = deadline};
        start.request.mutable_start()->mutable_grants()->Assign(grants->begin(), grants->end());
        for (const Unit& unit : units) {
            start.request.mutable_start()->add_units(unit_id(unit));
        }
        if (owners != nullptr) parts_.agent.tell_owners(*owners);
        if (const Owner* owner = owners ? find_owner(*owners, call->resource, units) : nullptr) {
            for (const auto& [resource, others] : owner->units) {
                for (const Unit& unit : others) {
                    start.request.mutable_start()->add_linked_units(unit_id(unit));
                }
            }
            const pb::Container& name = owner->container;
            start.container = name.namespace_() + "/" + name.pod() + "/" + name.name();
        }
        prepare_lease(std::move(start));
    });
}

// Until the deadline, it waits for an agent that is away, and asks again if the agent dies.
void DevicePlugin::prepare_lease(Start start) {
    const auto left = std::max<Clock::duration>(start.deadline - Clock::now(), kAgentRetryPause);
    // The agent gives up first, because it knows what it was waiting for.
    start.request.mutable_start()->set_timeout_ms(left * 9 / 10 / 1ms);
    const auto on_reply = [this, start](const Result<pb::Reply>& reply) {
        start.call->waiting.reset();
        if (reply && reply->error() == 0) return finish(start.call, kPreStart, {});
        if (!reply && Clock::now() + 2 * kAgentRetryPause < start.deadline) {
            start.call->waiting =
                parts_.loop.after(kAgentRetryPause, [this, start] { prepare_lease(start); });
            return;
        }
        const Error error = reply ? error_of(*reply) : reply.error().with_code(ETIMEDOUT);
        finish(start.call, kPreStart,
               start.container.empty() ? error : error.within(start.container));
    };
    start.call->waiting = ask_agent(parts_.loop, state_, start.request, left, on_reply);
}

// On any thread.
template <typename Call>
void DevicePlugin::finish(const std::shared_ptr<Call>& call, const char* method,
                          const Result<>& outcome) {
    call->writer.Finish(call->response, to_status(outcome), then([call](bool) {}));
    parts_.loop.post(
        [this, resource = call->resource, method, outcome] { count(resource, method, outcome); });
}

void DevicePlugin::count(const std::string& resource, const char* method, const Result<>& outcome) {
    const bool ok = static_cast<bool>(outcome);
    ++calls_[{resource, method, ok}];
    // A counter that starts at 1 shows no increase.
    calls_.try_emplace({resource, method, !ok}, 0);
    if (ok) return;
    log::warn(
        "call refused",
        {{"resource", resource}, {"method", method}, {"reason", outcome.error().message.view()}});
}

}  // namespace verbshare::plugin
