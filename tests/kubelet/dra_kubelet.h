#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/host/event_loop.h"
#include "base/host/files.h"
#include "proto/kubelet/dra.pb.h"

namespace verbshare::test {

namespace dra = ::k8s::io::kubelet::pkg::apis::dra::v1;

using Prepared = dra::NodePrepareResourceResponse;

// The kubelet's calls to the socket of one DRA driver. A claim's own error has the code EINVAL, and
// a call that gets no answer EIO. Any thread may use it.
class DraKubelet {
public:
    static constexpr std::chrono::milliseconds kTimeout = std::chrono::seconds(45);

    explicit DraKubelet(const Path& socket);
    ~DraKubelet();

    // Checks the driver's GetInfo as the real one does, and tells it the outcome.
    Result<> register_driver(const std::string& refusal = "");
    Result<dra::NodePrepareResourcesResponse> prepare_all(
        const std::vector<dra::Claim>& claims, std::chrono::milliseconds timeout = kTimeout);
    Result<Prepared> prepare(const dra::Claim& claim, std::chrono::milliseconds timeout = kTimeout);
    Result<> unprepare(const dra::Claim& claim);
    // Cuts the calls that are under way, as its death would.
    void go_away();

private:
    struct Connection;

    std::unique_ptr<Connection> connection_;
};

}  // namespace verbshare::test
