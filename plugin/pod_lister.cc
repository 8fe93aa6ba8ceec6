#include "plugin/pod_lister.h"

#include <algorithm>

#include "base/host/log.h"
#include "base/unix_socket.h"

namespace verbshare::plugin {
namespace {

using namespace std::chrono_literals;

// Half of the kubelet's limit of 100 a second, which all its clients share.
constexpr auto kListInterval = 20ms;
// An admission may be waiting.
constexpr auto kListTimeout = 1s;
constexpr auto kFollowInterval = 10s;
constexpr auto kNamingTimeout = 5s;

bool in_use(const pb::Status& status) {
    return !status.ready() || !status.leases().empty() ||
           std::ranges::any_of(status.units(),
                               [](const auto& units) { return units.granted() > 0; });
}

}  // namespace

PodLister::PodLister(EventLoop& loop, Rpc& rpc, Path socket, StateDir state, GrantWriter& grants,
                     AgentLink& agent)
    : loop_(loop),
      rpc_(rpc),
      socket_(std::move(socket)),
      state_(std::move(state)),
      grants_(grants),
      agent_(agent),
      lists_(loop, kListInterval, [this](const auto& receiver) { fetch(receiver); }) {}

void PodLister::fetch(const std::function<void(const OwnersList&)>& receiver) {
    const int64_t listed = grants_.now_unix_nanos();
    auto kubelet = connect_unix(socket_.c_str(), SOCK_STREAM | SOCK_NONBLOCK);
    if (!kubelet) return receiver(read_answer(kubelet.error(), listed));
    rpc_.call(
        std::move(*kubelet), "/v1.PodResourcesLister/List", v1::ListRequest(), kListTimeout,
        [this, receiver, listed](const auto& answer) { receiver(read_answer(answer, listed)); });
}

OwnersList PodLister::read_answer(const Result<std::string>& answer, int64_t listed_unix_nanos) {
    v1::PodList pods;
    if (answer && pods.ParseFromString(*answer)) {
        if (std::exchange(failing_, false)) log::info("pod names available again");
        return std::make_shared<Owners>(Owners{owners_in(pods), listed_unix_nanos});
    }
    if (!std::exchange(failing_, true)) {
        log::warn("no pod names; if this lasts, check --pod-resources-socket",
                  {{"reason", answer ? "the list is malformed" : answer.error().message.view()}});
    }
    return nullptr;
}

void PodLister::tell_agent(const OwnersList& owners) {
    if (!owners || owners->listed_unix_nanos <= told_unix_nanos_) return;
    told_unix_nanos_ = owners->listed_unix_nanos;
    agent_.send_owners(owners_request(*owners));
}

void PodLister::follow() {
    if (!timer_) timer_ = loop_.after(kFollowInterval, [this] { follow_now(); });
}

void PodLister::follow_now() {
    timer_.reset();
    list([this](const OwnersList& owners) {
        tell_agent(owners);
        if (owners && !owners->containers.empty()) return follow();
        follow_if_agent_is_busy();
    });
}

void PodLister::follow_if_agent_is_busy() {
    pb::Request request;
    request.mutable_status();
    ask_agent(loop_, state_, request, kNamingTimeout, [this](const Result<pb::Reply>& reply) {
        // An agent that is away starts this again by coming back.
        if (reply ? in_use(reply->status()) : reply.code() != ECONNREFUSED) follow();
    });
}

}  // namespace verbshare::plugin
