#include "kube/dra/publisher.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>

#include "base/host/log.h"
#include "proto/problem.h"

namespace verbshare::kube {
namespace {

using namespace std::chrono_literals;

constexpr const char* kSlicesPath = "/apis/resource.k8s.io/v1/resourceslices";
constexpr auto kLookPeriod = 500ms;
constexpr auto kInventoryTimeout = 3s;
// A restart of the agent withdraws nothing.
constexpr auto kAgentGrace = 30s;
// Nothing announces that a runtime or a feature gate has changed.
constexpr auto kRecheckPeriod = 5min;

bool same(const Api::Message& a, const Api::Message& b) {
    return google::protobuf::util::MessageDifferencer::Equals(a, b);
}

// So that the slice goes when the Node does.
k8s::OwnerReference reference_to(const k8s::Node& node) {
    k8s::OwnerReference owner;
    owner.set_api_version("v1");
    owner.set_kind("Node");
    owner.set_name(node.metadata().name());
    owner.set_uid(node.metadata().uid());
    owner.set_controller(true);
    return owner;
}

}  // namespace

void Publisher::pass() {
    std::this_thread::sleep_for(seconds_.wait(Clock::now()));
    const std::optional<Basis> basis = look();
    if (!basis) return std::this_thread::sleep_for(kLookPeriod);
    seconds_.spend(5, Clock::now());
    // A feature gate is turned on with a restart of the kubelets.
    if (std::exchange(registrations_, basis->registrations) != basis->registrations)
        cannot_share_until_ = {};
    const Answer answer = mend_and_watch(*basis);
    if (answer) return static_cast<void>(outage_pause_.reset());

    note(answer.error().within("cannot keep this node's ResourceSlices"));
    const auto end = Clock::now() + outage_pause_.next(answer);
    while (Clock::now() < end) {
        look();
        std::this_thread::sleep_for(std::min<Clock::duration>(kLookPeriod, end - Clock::now()));
    }
}

Answer Publisher::mend_and_watch(const Basis& basis) {
    const std::string path = std::string(kSlicesPath) + "?fieldSelector=spec.driver%3D" +
                             kDriverName + ",spec.nodeName%3D" + options_.node;
    k8s::Node node;
    k8s::ResourceSliceList found;
    Answer answer =
        api_.call(Verb::kGet, "/api/v1/nodes/" + options_.node + "/status", nullptr, &node);
    if (answer) answer = api_.call(Verb::kGet, path, nullptr, &found);
    if (!answer) return answer;

    const Result<> can_offer = check_node(node);
    const Slices wanted = can_offer ? basis.slices : Slices();
    bool changed = false;
    answer = mend(wanted, node, found, changed);
    // The next pass lists them again, and so watches from after these writes.
    if (!answer || changed) return answer;

    note(can_offer);
    if (!wanted.empty())
        return api_.watch(path, found.metadata().resource_version(),
                          [&] { return is_still(basis); });
    const auto end =
        basis.slices.empty() ? Clock::time_point::max() : Clock::now() + kRecheckPeriod;
    while (Clock::now() < end && is_still(basis)) {
        std::this_thread::sleep_for(kLookPeriod);
    }
    return {};
}

Result<> Publisher::check_node(const k8s::Node& node) const {
    if (Clock::now() < cannot_share_until_) {
        return fail(ENOTSUP,
                    "the API server changes this node's ResourceSlices, so that claims cannot "
                    "share a NIC")
            .with_fix("turn on the feature gate DRAConsumableCapacity, on the scheduler too");
    }
    if (!options_.runtime_has_cdi)
        return check_cdi(node.status().node_info().container_runtime_version());
    if (*options_.runtime_has_cdi) return {};
    return fail(ENOTSUP, "claims need CDI, and the runtime is said to lack it")
        .with_fix("turn it on, and change the chart's dra.runtimeHasCDI");
}

Answer Publisher::mend(const Slices& wanted, const k8s::Node& node,
                       const k8s::ResourceSliceList& found, bool& changed) {
    std::map<std::string, const k8s::ResourceSlice*> present;
    for (const k8s::ResourceSlice& slice : found.items()) {
        const std::string& name = slice.metadata().name();
        present[name] = &slice;
        if (wanted.contains(name) || !is_object_name(name) ||
            slice.metadata().has_deletion_timestamp())
            continue;
        Answer answer = api_.call(Verb::kDelete, kSlicesPath + ("/" + name), nullptr, nullptr);
        if (!answer && answer.outcome != Outcome::kNotFound) return answer;
        log::info("slice withdrawn", {{"name", name}});
        changed = true;
    }
    for (auto [name, slice] : wanted) {
        const k8s::ResourceSlice& old =
            present.contains(name) ? *present.at(name) : k8s::ResourceSlice::default_instance();
        const int32_t generation = old.spec().pool().generation();
        slice.mutable_spec()->mutable_pool()->set_generation(generation);
        if (same(slice.spec(), old.spec()) &&
            std::ranges::count(old.metadata().owner_references(), node.metadata().uid(),
                               &k8s::OwnerReference::uid) > 0)
            continue;
        slice.mutable_spec()->mutable_pool()->set_generation(generation % INT32_MAX + 1);
        *slice.mutable_metadata()->add_owner_references() = reference_to(node);
        changed = true;
        // With the gate off, the server drops the fields that share a device, and says nothing. One
        // claim could then take the whole NIC.
        const std::string path = kSlicesPath + ("/" + name);
        k8s::ResourceSlice tried;
        Answer answer = api_.call(Verb::kApply, path + "?dryRun=All", &slice, &tried);
        if (answer && !same(slice.spec(), tried.spec())) {
            cannot_share_until_ = Clock::now() + kRecheckPeriod;
            break;
        }
        if (answer) answer = api_.call(Verb::kApply, path, &slice, nullptr);
        if (!answer) return answer;
        log::info("slice written", {{"name", name}});
    }
    return {};
}

std::optional<Publisher::Basis> Publisher::look() {
    next_look_ = Clock::now() + kLookPeriod;
    pb::Request request;
    request.mutable_inventory();
    if (auto reply = ask_agent(request)) {
        inventory_ = std::move(*reply->mutable_inventory());
        agent_seen_ = Clock::now();
    } else if (Clock::now() - agent_seen_ > kAgentGrace) {
        inventory_.emplace();
    }
    const KubeletRegistration kubelet = registration_();
    // A kubelet deletes the slices of a driver that has gone, but only of one that it knew.
    if (!kubelet.outcome) note(kubelet.outcome);
    if (!inventory_) return std::nullopt;

    pb::PluginRequest& told = *request.mutable_driver();
    if (!offering_) *told.mutable_broken() = problem_of(offering_.error());
    for (const pb::Resource& resource : inventory_->claimable()) {
        if (offering_) told.add_registered(resource.name());
    }
    if (agent_) std::ignore = ask_agent(request);
    if (!kubelet.outcome) return std::nullopt;
    return Basis{slices_of(*inventory_, options_.node), kubelet.count};
}

bool Publisher::is_still(const Basis& basis) {
    if (Clock::now() < next_look_) return true;
    const std::optional<Basis> now = look();
    return now && now->registrations == basis.registrations &&
           std::ranges::equal(now->slices, basis.slices, [](const auto& a, const auto& b) {
               return same(a.second, b.second);
           });
}

// On one connection, since what the agent was told lasts as long as that does.
Result<pb::Reply> Publisher::ask_agent(const pb::Request& request) {
    if (!agent_) {
        auto connected = ControlClient::connect(options_.state);
        if (!connected) return connected.error();
        agent_ = std::move(*connected);
    }
    auto reply = agent_->call(request, kInventoryTimeout);
    if (!reply) agent_.reset();
    return reply;
}

void Publisher::note(const Result<>& offering) {
    const auto why_not = [](const Result<>& state) {
        return state ? "" : state.error().message.view();
    };
    if (why_not(offering) == why_not(offering_)) return;
    offering ? log::info("claims offered")
             : log::warn("claims not offered", {{"reason", why_not(offering)}});
    offering_ = offering;
    next_look_ = {};
}

}  // namespace verbshare::kube
