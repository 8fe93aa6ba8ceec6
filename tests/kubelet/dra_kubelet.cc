#include "tests/kubelet/dra_kubelet.h"

#include <grpcpp/grpcpp.h>

#include <mutex>
#include <set>

#include "proto/kubelet/dra.grpc.pb.h"
#include "proto/kubelet/plugin_registration.grpc.pb.h"

namespace verbshare::test {

struct DraKubelet::Connection {
    explicit Connection(const std::shared_ptr<grpc::Channel>& channel)
        : registration(channel), plugin(channel) {}

    template <typename Stub, typename Request, typename Response>
    Result<Response> call(Stub& stub,
                          grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                       Response*),
                          const Request& request, std::chrono::milliseconds timeout = kTimeout) {
        grpc::ClientContext context;
        context.set_deadline(std::chrono::system_clock::now() + timeout);
        std::unique_lock lock(mutex);
        under_way.insert(&context);
        lock.unlock();
        Response response;
        const grpc::Status status = (stub.*method)(&context, request, &response);
        lock.lock();
        under_way.erase(&context);
        if (!status.ok()) return fail(EIO, "no answer: ", status.error_message());
        return response;
    }

    pluginregistration::Registration::Stub registration;
    dra::DRAPlugin::Stub plugin;
    std::mutex mutex;
    std::set<grpc::ClientContext*> under_way;
};

DraKubelet::DraKubelet(const Path& socket)
    : connection_(std::make_unique<Connection>(
          grpc::CreateChannel("unix:" + socket.native(), grpc::InsecureChannelCredentials()))) {}

DraKubelet::~DraKubelet() = default;

Result<> DraKubelet::register_driver(const std::string& refusal) {
    using Stub = pluginregistration::Registration::Stub;
    Stub& stub = connection_->registration;
    const auto info = connection_->call(stub, &Stub::GetInfo, pluginregistration::InfoRequest());
    if (!info) return info.error();
    if (info->type() != "DRAPlugin" || info->name() != "verbshare" || !info->endpoint().empty() ||
        std::ranges::count(info->supported_versions(), "v1.DRAPlugin") == 0)
        return fail(EPROTO, "no such driver is taken: ", info->ShortDebugString());
    pluginregistration::RegistrationStatus status;
    status.set_plugin_registered(refusal.empty());
    status.set_error(refusal);
    const auto told = connection_->call(stub, &Stub::NotifyRegistrationStatus, status);
    return told ? Result<>() : told.error();
}

Result<dra::NodePrepareResourcesResponse> DraKubelet::prepare_all(
    const std::vector<dra::Claim>& claims, std::chrono::milliseconds timeout) {
    dra::NodePrepareResourcesRequest request;
    request.mutable_claims()->Assign(claims.begin(), claims.end());
    return connection_->call(connection_->plugin, &dra::DRAPlugin::Stub::NodePrepareResources,
                             request, timeout);
}

Result<Prepared> DraKubelet::prepare(const dra::Claim& claim, std::chrono::milliseconds timeout) {
    const auto response = prepare_all({claim}, timeout);
    if (!response) return response.error();
    const Prepared& prepared = response->claims().at(claim.uid());
    if (!prepared.error().empty()) return fail(EINVAL, prepared.error());
    return prepared;
}

Result<> DraKubelet::unprepare(const dra::Claim& claim) {
    dra::NodeUnprepareResourcesRequest request;
    *request.add_claims() = claim;
    const auto response = connection_->call(connection_->plugin,
                                            &dra::DRAPlugin::Stub::NodeUnprepareResources, request);
    if (!response) return response.error();
    const std::string& error = response->claims().at(claim.uid()).error();
    return error.empty() ? Result<>() : fail(EINVAL, error);
}

void DraKubelet::go_away() {
    const std::lock_guard lock(connection_->mutex);
    for (grpc::ClientContext* context : connection_->under_way) {
        context->TryCancel();
    }
}

}  // namespace verbshare::test
