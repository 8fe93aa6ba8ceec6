#pragma once

#include <memory>
#include <mutex>

#include "plugin/admissions.h"
#include "plugin/catalog.h"
#include "plugin/grant_writer.h"
#include "plugin/metrics.h"
#include "plugin/pod_lister.h"
#include "plugin/rpc.h"

namespace verbshare::plugin {

// The kubelet's calls. Allocate holds up every admission on the node, so it is answered on gRPC's
// thread, from the inventory and the grant writer alone. All else happens on the loop.
class DeviceService {
public:
    using Call = std::shared_ptr<RpcCall>;
    // Takes a ListAndWatch call.
    using Watch = std::function<Result<>(const Call&)>;

    DeviceService(EventLoop& loop, StateDir state, GrantWriter& grants, PodLister& pods,
                  Watch watch);

    // On gRPC's thread.
    void handle(const Call& call);

    // On any thread.
    std::shared_ptr<const pb::Inventory> inventory() const;
    void set_inventory(pb::Inventory inventory);

    const std::map<CallKind, uint64_t>& calls() const { return calls_; }

private:
    struct Grant {
        std::vector<Unit> units;
        Path directory;
    };

    void allocate(const Call& call);
    Result<std::vector<Grant>> write_grants(RpcCall& call, v1beta1::AllocateResponse& response);
    void after_allocate(const Call& call, const std::vector<Grant>& grants);
    void prepare_drafts_soon();
    void prefer(const Call& call);
    Result<v1beta1::PreferenceResponse> choose(RpcCall& call, const Owners* owners,
                                               Clock::time_point asked);
    void pre_start(const Call& call);
    void reply(const Call& call, const google::protobuf::MessageLite& response);
    void refuse(const Call& call, const Error& error);
    void count(const RpcCall& call, bool ok);

    EventLoop& loop_;
    const StateDir state_;
    GrantWriter& grants_;
    PodLister& pods_;
    Watch watch_;

    mutable std::mutex inventory_mutex_;
    std::shared_ptr<const pb::Inventory> inventory_ = std::make_shared<pb::Inventory>();

    EventLoop::Subscription drafting_;
    Admissions admissions_;
    std::map<CallKind, uint64_t> calls_;
};

// For a call to a resource that has left the inventory.
Error no_longer_offered(const std::string& resource);

}  // namespace verbshare::plugin
