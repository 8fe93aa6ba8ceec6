#include "kube/dra/claims.h"

#include <set>
#include <thread>

#include "kube/dra/slices.h"
#include "kube/resource_claim.h"
#include "proto/control_channel.h"

namespace verbshare::kube {
namespace {

using namespace std::chrono_literals;

constexpr auto kRetryPause = 100ms;

// These become paths, here and on the API server.
Result<> check_names(const dra::Claim& named) {
    if (is_object_name(named.namespace_()) && is_object_name(named.name()) &&
        is_object_name(named.uid()) && named.uid().size() <= 64)
        return {};
    return fail(EINVAL, "no claim has such a namespace, name or UID")
        .with_fix("see the kubelet's log");
}

// False if there is no time for that pause and another try.
bool pause_for(Clock::duration pause, const Claims::Patience& patience) {
    const auto end = Clock::now() + pause;
    if (end + kRetryPause >= patience.deadline) return false;
    while (Clock::now() < end && !patience.has_left()) {
        std::this_thread::sleep_for(kRetryPause);
    }
    return !patience.has_left();
}

std::chrono::milliseconds time_left(const Claims::Patience& patience) {
    return std::max((patience.deadline - Clock::now()) / 1ms * 1ms, kRetryPause);
}

bool is_allocated_on(const std::string& node, const k8s::ResourceClaim& claim) {
    return std::ranges::any_of(claim.status().allocation().devices().results(), [&](auto& result) {
        return result.driver() == kDriverName && result.pool().starts_with(slice_name(node, ""));
    });
}

dra::NodePrepareResourceResponse devices_of(const k8s::ResourceClaim& claim,
                                            const std::vector<Need>& needs,
                                            const std::vector<ClaimGrants::Provided>& provided) {
    dra::NodePrepareResourceResponse response;
    for (const k8s::ResourceClaim::Result& result :
         claim.status().allocation().devices().results()) {
        if (result.driver() != kDriverName) continue;
        dra::Device& device = *response.add_devices();
        device.add_request_names(request_of(result));
        device.set_pool_name(result.pool());
        device.set_device_name(result.device());
        if (!result.share_id().empty()) device.set_share_id(result.share_id());
        std::set<std::string> ids;
        for (size_t at = 0; at < needs.size(); ++at) {
            if (needs[at].request == request_of(result))
                ids.insert(provided[at].cdi_devices.begin(), provided[at].cdi_devices.end());
        }
        device.mutable_cdi_device_ids()->Assign(ids.begin(), ids.end());
    }
    return response;
}

}  // namespace

Result<dra::NodePrepareResourceResponse> Claims::prepare(const dra::Claim& named,
                                                         const Patience& patience) {
    if (auto checked = check_names(named); !checked) return checked.error();
    k8s::ResourceClaim claim;
    OutagePause outage(node_);
    for (Answer answer = fetch(named, claim); !answer; answer = fetch(named, claim)) {
        const bool may_pass = answer.outcome == Outcome::kUnavailable || answer.status >= 500;
        if (!may_pass || !pause_for(outage.next(answer), patience))
            return answer.error().within("cannot read the claim");
    }
    for (bool looked_for_units = false;;) {
        auto prepared = try_to_prepare(claim, patience);
        if (prepared.code() == EAGAIN && !std::exchange(looked_for_units, true))
            std::ignore = end_forgotten([&] { return pause_for({}, patience); });
        // That includes EAGAIN, for too few units.
        if (!means_agent_away(prepared.code()) || !pause_for(kRetryPause, patience))
            return prepared;
    }
}

Result<dra::NodePrepareResourceResponse> Claims::try_to_prepare(const k8s::ResourceClaim& claim,
                                                                const Patience& patience) {
    auto agent = ControlClient::connect(state_);
    if (!agent) return agent.error();
    pb::Request request;
    request.mutable_inventory();
    const auto reply = agent->call(request, time_left(patience));
    if (!reply) return reply.error();
    const auto needs = needs_of(claim, reply->inventory(), node_);
    if (!needs) return needs.error();

    const auto provided =
        grants_.provide(claim, *needs, reply->inventory().pod_files(), patience.has_left);
    if (!provided) return provided.error();

    // Each request is started apart, since each may be open in another container by now.
    std::map<std::string, pb::Request> starts;
    for (size_t at = 0; at < needs->size(); ++at) {
        starts[(*needs)[at].request].mutable_start()->add_grants((*provided)[at].grant);
    }
    for (auto& [name, start] : starts) {
        // The agent gives up first, because it knows what it was waiting for.
        start.mutable_start()->set_timeout_ms(time_left(patience) * 9 / 10 / 1ms);
        if (const auto started = agent->call(start, time_left(patience)); !started)
            return started.error();
    }
    return devices_of(claim, *needs, *provided);
}

Result<> Claims::unprepare(const dra::Claim& named) {
    const Result<> checked = check_names(named);
    return checked ? grants_.end(named.uid()) : checked;
}

Result<> Claims::end_forgotten(const std::function<bool()>& go_on) {
    const auto claims = grants_.claims();
    if (!claims) return claims.error();
    for (const auto& [uid, stored] : *claims) {
        if (!go_on()) break;
        dra::Claim named;
        named.set_namespace_(stored.namespace_());
        named.set_name(stored.claim());
        named.set_uid(uid);
        if (!check_names(named)) continue;
        k8s::ResourceClaim claim;
        const Answer answer = fetch(named, claim);
        if (answer && is_allocated_on(node_, claim)) continue;
        if (!answer && answer.outcome != Outcome::kNotFound) return answer.error();
        if (auto ended = grants_.end(uid); !ended) return ended;
    }
    return {};
}

Answer Claims::fetch(const dra::Claim& named, k8s::ResourceClaim& claim) {
    Answer answer =
        api_.call(Verb::kGet, claim_path(named.namespace_(), named.name()), nullptr, &claim);
    if (!answer || claim.metadata().uid() == named.uid()) return answer;
    return {Outcome::kNotFound, "it was deleted, and another has its name", "recreate the pod"};
}

}  // namespace verbshare::kube
