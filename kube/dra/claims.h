#pragma once

#include <functional>

#include "base/host/event_loop.h"
#include "kube/api_client.h"
#include "kube/dra/claim_grants.h"
#include "proto/kubelet/dra.pb.h"

namespace verbshare::kube {

namespace dra = ::k8s::io::kubelet::pkg::apis::dra::v1;

// A claim's life on this node. Each call may be repeated, and any thread may make it.
class Claims {
public:
    // How long a caller waits for its answer.
    struct Patience {
        Clock::time_point deadline;
        std::function<bool()> has_left;
    };

    Claims(Api& api, std::string node, const StateDir& state, Path cdi_dir)
        : api_(api), node_(std::move(node)), state_(state), grants_(state, std::move(cdi_dir)) {}

    // Makes the claim's grants, CDI spec and lease. The kubelet tries a failure again only after a
    // minute or more, so this waits for whatever may pass: the API server, the agent, and the units
    // of a pod that was force-deleted.
    Result<dra::NodePrepareResourceResponse> prepare(const dra::Claim& named,
                                                     const Patience& patience);
    Result<> unprepare(const dra::Claim& named);

    // Ends the claims that were deleted or are no longer allocated here, which a kubelet that has
    // lost its checkpoint never does. It makes an API call for each claim, while `go_on` says so.
    Result<> end_forgotten(const std::function<bool()>& go_on);

private:
    Result<dra::NodePrepareResourceResponse> try_to_prepare(const k8s::ResourceClaim& claim,
                                                            const Patience& patience);
    // kNotFound also if another claim has its name by now.
    Answer fetch(const dra::Claim& named, k8s::ResourceClaim& claim);

    Api& api_;
    const std::string node_;
    const StateDir state_;
    ClaimGrants grants_;
};

}  // namespace verbshare::kube
