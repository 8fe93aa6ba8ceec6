#pragma once

#include <grpcpp/server.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "plugin/agent_link.h"
#include "plugin/allocation/admission.h"
#include "plugin/allocation/grant_tracker.h"
#include "plugin/allocation/inventory.h"
#include "plugin/kubelet/endpoint.h"
#include "plugin/kubelet/pod_lister.h"
#include "plugin/metrics/collectors.h"
#include "proto/grant_writer.h"
#include "proto/kubelet/device_plugin.grpc.pb.h"

namespace verbshare::plugin {

// The kubelet's calls, each on one of gRPC's threads. One server has every resource for the life of
// the process, so a kubelet's restart costs only new sockets.
//
// gRPC's callback API would need fewer threads, but they sleep by the wall clock when idle.
class DevicePlugin final : public v1beta1::DevicePlugin::Service {
public:
    struct Parts {
        EventLoop& loop;
        const StateDir& state;
        const Path& device_plugin_dir;
        GrantWriter& writer;
        PodLister& pods;
        AgentLink& agent;
        Repeater& reporter;  // tells the agent what the tracker knows
        // These are the loop's.
        GrantTracker& tracker;
        const Endpoints& endpoints;
        std::function<void()> allocated;  // there are new grants, or one could not be written
    };

    explicit DevicePlugin(Parts parts) : the_(std::move(parts)) {}

    Result<> start();
    // Answers the calls that arrive on a non-blocking connection, as calls for `resource`.
    void adopt(Fd connection, const std::string& resource);

    // Before the first connection. If it says that the node is broken, every unit is Unhealthy.
    void set_inventory(pb::Inventory inventory);
    // On the loop. Tells the tracker what Allocate has made.
    void note_new_grants();
    const CallCounter& calls() const { return calls_; }

private:
    using Context = grpc::ServerContext;
    using Inventory = std::shared_ptr<const pb::Inventory>;
    using ListWriter = grpc::ServerWriter<v1beta1::ListAndWatchResponse>;
    struct NewGrant {
        std::string name;
        pb::GrantRecord record;
        std::vector<Unit> units;
        Clock::time_point made;
    };

    grpc::Status GetDevicePluginOptions(Context* context, const v1beta1::Empty*,
                                        v1beta1::DevicePluginOptions* response) override;
    grpc::Status ListAndWatch(Context* context, const v1beta1::Empty*, ListWriter* writer) override;
    grpc::Status GetPreferredAllocation(Context* context,
                                        const v1beta1::PreferredAllocationRequest* request,
                                        v1beta1::PreferredAllocationResponse* response) override;
    grpc::Status Allocate(Context* context, const v1beta1::AllocateRequest* request,
                          v1beta1::AllocateResponse* response) override;
    grpc::Status PreStartContainer(Context* context,
                                   const v1beta1::PreStartContainerRequest* request,
                                   v1beta1::PreStartContainerResponse*) override;

    Result<> prefer(const std::string& name, const v1beta1::PreferredAllocationRequest& request,
                    v1beta1::PreferredAllocationResponse& response);
    Result<> allocate(const std::string& name, const v1beta1::AllocateRequest& request,
                      v1beta1::AllocateResponse& response);
    Result<> pre_start(const std::string& resource, const Ids& ids, Clock::time_point deadline);
    // It waits for one that is not `known`, but only for a second.
    Inventory inventory(const Inventory& known = nullptr);
    std::string resource_of(const Context& context);
    grpc::Status answer(const std::string& resource, const char* method, const Result<>& outcome);

    const Parts the_;
    std::unique_ptr<grpc::Server> server_;
    std::atomic<int> starts_under_way_ = 0;
    CallCounter calls_;
    Admission admission_{the_.device_plugin_dir};

    std::mutex mutex_;  // for those below
    std::condition_variable inventory_changed_;
    Inventory inventory_;
    std::vector<NewGrant> new_grants_;
    std::map<std::string, std::string> resources_;  // by peer
};

}  // namespace verbshare::plugin
