#include "plugin/kubelet/pod_lister.h"

#include "base/host/log.h"
#include "base/unix_socket.h"
#include "plugin/kubelet/messages.h"
#include "proto/kubelet/pod_resources.grpc.pb.h"

namespace verbshare::plugin {
namespace {

// Half of the kubelet's limit of 100 a second, which all its clients share.
constexpr auto kListInterval = std::chrono::milliseconds(20);
// An admission may be waiting.
constexpr auto kListTimeout = std::chrono::seconds(1);

}  // namespace

PodLister::PodLister(EventLoop& loop, Rpc& rpc, Path socket)
    : rpc_(rpc), socket_(std::move(socket)), lists_(loop, kListInterval, [this] { fetch(); }) {}

void PodLister::fetch() {
    const auto asked = Clock::now();
    auto kubelet = connect_unix(socket_.c_str(), SOCK_STREAM | SOCK_NONBLOCK);
    if (!kubelet) return on_answer(kubelet.error(), asked);
    rpc_.call(std::move(*kubelet), &v1::PodResourcesLister::Stub::AsyncList, {}, kListTimeout,
              [this, asked](const auto& answer) { on_answer(answer, asked); });
}

void PodLister::on_answer(const Result<v1::ListPodResourcesResponse>& answer,
                          Clock::time_point asked) {
    const bool was_failing = std::exchange(failing_, !answer);
    if (answer) {
        if (was_failing) log::info("pod names available again");
        const Owners owners{owners_in(*answer), asked};
        return lists_.deliver(&owners);
    }
    if (!was_failing) {
        log::warn("no pod names; if this lasts, check --pod-resources-socket",
                  {{"reason", answer.error().message.view()}});
    }
    lists_.deliver(nullptr);
}

}  // namespace verbshare::plugin
