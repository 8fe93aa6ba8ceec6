#pragma once

#include <functional>

#include "base/host/token_bucket.h"
#include "kube/api_client.h"
#include "kube/dra/slices.h"
#include "proto/control_channel.h"

namespace verbshare::kube {

struct KubeletRegistration {
    // It grows each time that a kubelet takes the driver.
    uint64_t count = 0;
    Result<> outcome = fail(EAGAIN, "the kubelet has not registered the DRA driver")
                           .with_fix("check that it runs, and the chart's paths.pluginRegistry");
};

// Keeps the node's ResourceSlices as the agent's inventory has them, and tells the agent how that
// goes. The kubelet deletes them when it restarts, so it watches them.
class Publisher {
public:
    struct Options {
        std::string node;
        StateDir state;
        // Unset to go by the runtime's version.
        std::optional<bool> runtime_has_cdi;
    };

    Publisher(Api& api, Options options, std::function<KubeletRegistration()> registration)
        : api_(api), options_(std::move(options)), registration_(std::move(registration)) {}

    // Lists the slices, mends them, and waits until they or the node may have changed.
    void pass();

private:
    // What the slices follow from, on this node.
    struct Basis {
        Slices slices;
        uint64_t registrations = 0;
    };

    Answer mend_and_watch(const Basis& basis);
    Result<> check_node(const k8s::Node& node) const;
    Answer mend(const Slices& wanted, const k8s::Node& node, const k8s::ResourceSliceList& found,
                bool& changed);
    // Unset while the slices are best left as they are.
    std::optional<Basis> look();
    bool is_still(const Basis& basis);
    Result<pb::Reply> ask_agent(const pb::Request& request);
    void note(const Result<>& offering);

    Api& api_;
    const Options options_;
    const std::function<KubeletRegistration()> registration_;

    std::optional<ControlClient> agent_;
    std::optional<pb::Inventory> inventory_;
    Clock::time_point agent_seen_ = Clock::now();
    Clock::time_point next_look_;

    Result<> offering_ = KubeletRegistration().outcome;
    uint64_t registrations_ = 0;
    Clock::time_point cannot_share_until_;
    OutagePause outage_pause_{options_.node};
    TokenBucket seconds_{1, 300};  // a pass costs five
};

}  // namespace verbshare::kube
