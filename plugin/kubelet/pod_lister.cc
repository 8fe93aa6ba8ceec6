#include "plugin/kubelet/pod_lister.h"

#include "base/host/log.h"
#include "base/unix_socket.h"
#include "plugin/kubelet/client.h"
#include "plugin/kubelet/messages.h"
#include "proto/kubelet/pod_resources.grpc.pb.h"

namespace verbshare::plugin {
namespace {

using Lister = v1::PodResourcesLister::Stub;

template <typename Request, typename Response>
Result<Response> ask_pod_resources(const Path& socket,
                                   grpc::Status (Lister::*method)(grpc::ClientContext*,
                                                                  const Request&, Response*),
                                   Clock::duration timeout) {
    auto kubelet = connect_unix(socket.c_str(), SOCK_STREAM | SOCK_NONBLOCK);
    if (!kubelet) return kubelet.error();
    return call_kubelet(std::move(*kubelet), method, Request(), timeout);
}

}  // namespace

std::shared_ptr<const Owners> PodLister::list() {
    // An admission may be waiting.
    constexpr auto kTimeout = std::chrono::seconds(1);
    const auto came = Clock::now();
    const std::lock_guard lock(mutex_);
    if (last_asked_ > came) return last_;
    rate_.sleep_and_spend();
    last_asked_ = Clock::now();

    const auto pods = ask_pod_resources(socket_, &Lister::List, kTimeout);
    if (pods && !last_) log::info("pod names available again");
    if (!pods && last_) {
        log::warn("no pod names; if this lasts, check --pod-resources-socket",
                  {{"reason", pods.error().message.view()}});
    }
    last_ = pods ? std::make_shared<Owners>(owners_in(*pods, last_asked_)) : nullptr;
    return last_;
}

Result<std::set<std::string>> PodLister::allocatable_resources() const {
    const auto allocatable =
        ask_pod_resources(socket_, &Lister::GetAllocatableResources, std::chrono::seconds(10));
    if (!allocatable) return allocatable.error();
    std::set<std::string> names;
    for (const v1::ContainerDevices& devices : allocatable->devices()) {
        names.insert(devices.resource_name());
    }
    return names;
}

}  // namespace verbshare::plugin
