#pragma once

#include <memory>
#include <mutex>

#include "plugin/agent_link.h"
#include "plugin/allocation/grant_tracker.h"
#include "plugin/allocation/grant_writer.h"
#include "plugin/allocation/sibling_guesser.h"
#include "plugin/kubelet/list_stream.h"
#include "plugin/kubelet/pod_lister.h"
#include "plugin/metrics/collectors.h"
#include "proto/kubelet/device_plugin.grpc.pb.h"

namespace verbshare::plugin {

// The kubelet's calls. Allocate holds up every admission on the node, so it is answered on gRPC's
// thread, from the inventory and the grant writer alone. All else happens on the loop.
class DevicePlugin {
public:
    struct Parts {
        EventLoop& loop;
        Rpc& rpc;
        GrantWriter& writer;
        GrantTracker& tracker;
        PodLister& pods;
        AgentLink& agent;
    };
    struct Events {
        // Takes a ListAndWatch call.
        std::function<Result<>(const std::shared_ptr<ListStream>&)> watched;
        // Allocate has used a draft, or found that it cannot write.
        std::function<void()> allocated;
    };

    DevicePlugin(StateDir state, Parts parts, Events events)
        : state_(std::move(state)), parts_(parts), events_(std::move(events)) {}

    Result<> start();

    // On any thread. Null until the first is set.
    std::shared_ptr<const pb::Inventory> inventory() const;
    void set_inventory(pb::Inventory inventory);

    const std::map<CallKind, uint64_t>& calls() const { return calls_; }

private:
    using Service =
        v1beta1::DevicePlugin::WithRawMethod_ListAndWatch<v1beta1::DevicePlugin::AsyncService>;
    using OptionsCall = UnaryCall<v1beta1::Empty, v1beta1::DevicePluginOptions>;
    using PreferCall =
        UnaryCall<v1beta1::PreferredAllocationRequest, v1beta1::PreferredAllocationResponse>;
    using AllocateCall = UnaryCall<v1beta1::AllocateRequest, v1beta1::AllocateResponse>;
    using PreStartCall =
        UnaryCall<v1beta1::PreStartContainerRequest, v1beta1::PreStartContainerResponse>;
    struct NewGrant {
        std::vector<Unit> units;
        std::string name;  // empty unless it was written
        pb::GrantRecord record;
    };
    struct Start {
        std::shared_ptr<PreStartCall> call;
        pb::Request request;
        std::string container;  // empty if it is not known
        Clock::time_point deadline;
    };

    void list_and_watch(const std::shared_ptr<ListStream>& stream);
    void prefer(const std::shared_ptr<PreferCall>& call);
    Result<> choose(PreferCall& call, const Owners* owners, Clock::time_point asked);
    void allocate(const std::shared_ptr<AllocateCall>& call);
    Result<> write_grants(AllocateCall& call, std::vector<NewGrant>& grants);
    void note_grant(const NewGrant& grant);
    void pre_start(const std::shared_ptr<PreStartCall>& call);
    void prepare_lease(Start start);
    template <typename Call>
    void finish(const std::shared_ptr<Call>& call, const char* method, const Result<>& outcome);
    void count(const std::string& resource, const char* method, const Result<>& outcome);

    const StateDir state_;
    const Parts parts_;
    const Events events_;
    Service service_;

    mutable std::mutex inventory_mutex_;
    std::shared_ptr<const pb::Inventory> inventory_;

    SiblingGuesser siblings_;
    std::map<CallKind, uint64_t> calls_;
};

}  // namespace verbshare::plugin
