#pragma once

#include <grpcpp/grpcpp.h>

#include <mutex>

#include "kube/dra/claims.h"
#include "kube/dra/publisher.h"
#include "proto/kubelet/dra.grpc.pb.h"
#include "proto/kubelet/plugin_registration.grpc.pb.h"

namespace verbshare::kube {

// The socket that the kubelet finds in its registry, and the calls that it then makes there. Each
// process has a socket of its own, so in an upgrade the kubelet always has a driver to call.
class KubeletServer : private dra::DRAPlugin::Service,
                      private pluginregistration::Registration::Service {
public:
    explicit KubeletServer(Claims& claims) : claims_(claims) {}

    Result<> start(const Path& registry);
    // Fails if no kubelet can find the socket any more.
    Result<> check_socket() const;
    // Lets the calls that are under way finish, for a few seconds.
    void stop();
    KubeletRegistration registration() const;

private:
    using Context = grpc::ServerContext;

    grpc::Status GetInfo(Context* context, const pluginregistration::InfoRequest* request,
                         pluginregistration::PluginInfo* info) override;
    grpc::Status NotifyRegistrationStatus(
        Context* context, const pluginregistration::RegistrationStatus* status,
        pluginregistration::RegistrationStatusResponse* response) override;
    grpc::Status NodePrepareResources(Context* context,
                                      const dra::NodePrepareResourcesRequest* request,
                                      dra::NodePrepareResourcesResponse* response) override;
    grpc::Status NodeUnprepareResources(Context* context,
                                        const dra::NodeUnprepareResourcesRequest* request,
                                        dra::NodeUnprepareResourcesResponse* response) override;

    Claims& claims_;
    Path socket_;
    std::unique_ptr<grpc::Server> server_;
    mutable std::mutex mutex_;
    KubeletRegistration registration_;
};

}  // namespace verbshare::kube
