#include "plugin/kubelet/pod_lister.h"

#include "base/host/log.h"
#include "base/unix_socket.h"
#include "plugin/kubelet/client.h"
#include "plugin/kubelet/messages.h"
#include "proto/kubelet/pod_resources.grpc.pb.h"

namespace verbshare::plugin {

std::shared_ptr<const Owners> PodLister::list() {
    // An admission may be waiting.
    constexpr auto kTimeout = std::chrono::seconds(1);
    const auto came = Clock::now();
    const std::lock_guard lock(mutex_);
    if (last_asked_ > came) return last_;
    rate_.sleep_and_spend();
    last_asked_ = Clock::now();

    auto kubelet = connect_unix(socket_.c_str(), SOCK_STREAM | SOCK_NONBLOCK);
    const auto pods = kubelet ? call_kubelet(std::move(*kubelet),
                                             &v1::PodResourcesLister::Stub::List, {}, kTimeout)
                              : kubelet.error();
    if (pods && !last_) log::info("pod names available again");
    if (!pods && last_) {
        log::warn("no pod names; if this lasts, check --pod-resources-socket",
                  {{"reason", pods.error().message.view()}});
    }
    last_ = pods ? std::make_shared<Owners>(owners_in(*pods, last_asked_)) : nullptr;
    return last_;
}

}  // namespace verbshare::plugin
