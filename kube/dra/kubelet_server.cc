#include "kube/dra/kubelet_server.h"

#include "base/host/file_id.h"
#include "base/host/log.h"
#include "base/unix_socket.h"
#include "proto/kubelet/server.h"
#include "proto/problem.h"

namespace verbshare::kube {
namespace {

using namespace std::chrono_literals;

// The kubelet's deadline for a call.
constexpr Clock::duration kCallLimit = 45s;

std::string refusal(const char* method, const dra::Claim& claim, const Error& error) {
    log::warn("call refused", {{"method", method},
                               {"namespace", claim.namespace_()},
                               {"claim", claim.name()},
                               {"reason", error.message.view()}});
    return sentence_of(problem_of(error.within("verbshare")));
}

}  // namespace

Result<> KubeletServer::start(const Path& registry) {
    const std::string prefix = std::string(kDriverName) + "-";
    // The kubelet would go on calling the socket of a driver that was killed.
    for (const std::string& name : list_directory(registry)) {
        const Path other = registry / name;
        if (name.starts_with(prefix) && name.ends_with(".sock") &&
            connect_unix(other.c_str(), SOCK_STREAM | SOCK_NONBLOCK).code() == ECONNREFUSED)
            unlink(other.c_str());
    }
    socket_ = registry / (prefix + random_name().substr(0, 8) + ".sock");
    grpc::ServerBuilder builder;
    builder.RegisterService(static_cast<dra::DRAPlugin::Service*>(this));
    builder.RegisterService(static_cast<pluginregistration::Registration::Service*>(this));
    builder.AddListeningPort("unix:" + socket_.native(), grpc::InsecureServerCredentials());
    server_ = start_local_server(builder);
    if (server_) return {};
    return fail(EIO, "cannot listen on ", socket_)
        .with_fix(
            "pass the kubelet's plugins_registry as --plugin-registry-dir, by a path of at most 80 "
            "bytes");
}

Result<> KubeletServer::check_socket() const {
    if (!is_missing(socket_)) return {};
    return fail(ENOENT, socket_, " was removed")
        .with_fix("start verbshare-kube again, as the kubelet does");
}

void KubeletServer::stop() {
    unlink(socket_.c_str());
    server_->Shutdown(gpr_time_from_seconds(5, GPR_TIMESPAN));
}

KubeletRegistration KubeletServer::registration() const {
    const std::lock_guard lock(mutex_);
    return registration_;
}

grpc::Status KubeletServer::GetInfo(Context*, const pluginregistration::InfoRequest*,
                                    pluginregistration::PluginInfo* info) {
    info->set_type("DRAPlugin");
    info->set_name(kDriverName);
    info->add_supported_versions("v1.DRAPlugin");
    return grpc::Status::OK;
}

grpc::Status KubeletServer::NotifyRegistrationStatus(
    Context*, const pluginregistration::RegistrationStatus* status,
    pluginregistration::RegistrationStatusResponse*) {
    const std::lock_guard lock(mutex_);
    if (status->plugin_registered()) {
        log::info("registered", {{"socket", socket_.native()}});
        registration_ = {.count = registration_.count + 1, .outcome = {}};
    } else {
        log::warn("not registered", {{"reason", status->error()}});
        registration_.outcome = fail(EIO, "the kubelet refuses the DRA driver: ", status->error())
                                    .with_fix("use Kubernetes 1.34 or later");
    }
    return grpc::Status::OK;
}

grpc::Status KubeletServer::NodePrepareResources(Context* context,
                                                 const dra::NodePrepareResourcesRequest* request,
                                                 dra::NodePrepareResourcesResponse* response) {
    const Claims::Patience patience{answer_by(*context, kCallLimit),
                                    [context] { return context->IsCancelled(); }};
    for (const dra::Claim& claim : request->claims()) {
        dra::NodePrepareResourceResponse& answer = (*response->mutable_claims())[claim.uid()];
        if (const auto prepared = claims_.prepare(claim, patience)) {
            answer = *prepared;
        } else {
            answer.set_error(refusal("Prepare", claim, prepared.error()));
        }
    }
    return grpc::Status::OK;
}

grpc::Status KubeletServer::NodeUnprepareResources(
    Context*, const dra::NodeUnprepareResourcesRequest* request,
    dra::NodeUnprepareResourcesResponse* response) {
    for (const dra::Claim& claim : request->claims()) {
        dra::NodeUnprepareResourceResponse& answer = (*response->mutable_claims())[claim.uid()];
        if (const auto ended = claims_.unprepare(claim); !ended)
            answer.set_error(refusal("Unprepare", claim, ended.error()));
    }
    return grpc::Status::OK;
}

}  // namespace verbshare::kube
