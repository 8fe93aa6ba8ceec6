#include "kube/events/reporter.h"

#include <algorithm>

#include "base/host/log.h"
#include "kube/resource_claim.h"

namespace verbshare::kube {
namespace {

using namespace std::chrono_literals;

// A pod's creation, its grant and the server's clock are each known to a whole second.
constexpr auto kClockTolerance = 2s;
// On the API server's copy of a static pod. Its value is the UID that the pod's Events must have.
constexpr const char* kMirrorAnnotation = "kubernetes.io/config.mirror";

std::string path_of(const Trouble::Pod& pod) {
    return "/api/v1/namespaces/" + pod.ns + "/pods/" + pod.name;
}

bool was_made_before_grant(const k8s::ObjectMeta& object, const Trouble::Pod& pod,
                           const Answer& answer) {
    const std::chrono::seconds later(object.creation_timestamp().seconds() -
                                     pod.granted_unix_seconds);
    return later <= answer.clock_ahead + kClockTolerance;
}

bool event_is_due(const Record& record, Now now) {
    return record.count_sent < record.count && record.sends.due(now);
}

k8s::Event event_of(const std::string& key, const Record& record, const std::string& node) {
    const auto& pod = record.trouble.pod;
    k8s::Event event;
    event.set_api_version("v1");
    event.set_kind("Event");
    k8s::ObjectReference& object = *event.mutable_involved_object();
    object.set_api_version("v1");
    object.set_kind(pod ? "Pod" : "Node");
    object.set_namespace_(pod ? pod->ns : "");
    object.set_name(pod ? pod->name : node);
    // Every kubectl looks for a node's Events with its name as the UID, as the kubelet writes them.
    object.set_uid(pod ? record.uid : node);

    // The name is the same after a restart, so that makes no second Event.
    std::string prefix = object.name().substr(0, 200);
    prefix.erase(prefix.find_last_not_of(".-") + 1);
    const Text<31> hash(Hex{std::hash<std::string>()(node + "/" + key)});
    event.mutable_metadata()->set_name(prefix + "." + std::string(hash.view().substr(2)));
    event.mutable_metadata()->set_namespace_(pod ? pod->ns : "default");

    event.set_type("Warning");
    event.set_reason(record.trouble.reason);
    event.set_message(record.message);
    event.mutable_source()->set_component("verbshare");
    event.mutable_source()->set_host(node);
    event.mutable_first_timestamp()->set_seconds(record.first_update.unix_seconds);
    event.mutable_last_timestamp()->set_seconds(record.last_update.unix_seconds);
    event.set_count(record.count);
    return event;
}

k8s::Eviction eviction_of(const k8s::Pod& pod) {
    k8s::Eviction eviction;
    eviction.set_api_version("policy/v1");
    eviction.set_kind("Eviction");
    eviction.mutable_metadata()->set_namespace_(pod.metadata().namespace_());
    eviction.mutable_metadata()->set_name(pod.metadata().name());
    eviction.mutable_delete_options()->mutable_preconditions()->set_uid(pod.metadata().uid());
    return eviction;
}

}  // namespace

bool Reporter::step(const Troubles& troubles, Now now) {
    history_.observe(troubles, now);
    if (now.steady < quiet_until_) return false;
    if (update_condition(now)) return true;
    for (const bool of_pods : {false, true}) {
        TokenBucket& turns = of_pods ? pod_turns_ : node_turns_;
        Entry* entry = turns.wait(now.steady) > 0s ? nullptr : next_in_turn(of_pods, now);
        if (entry == nullptr) continue;
        auto& [key, record] = *entry;
        turns.spend(1, now.steady);
        record.last_turn = ++turn_;
        event_is_due(record, now) ? send_event(key, record, now) : evict(key, record, now);
        return true;
    }
    return false;
}

bool Reporter::update_condition(Now now) {
    auto wanted = history_.condition(now);
    if (!wanted || !condition_attempts_.due(now)) return false;
    const std::string path = "/api/v1/nodes/" + options_.node + "/status";
    // A fault must not stay hidden if somebody has removed the condition, or remade the Node.
    if (wanted->status() == "True" && now.steady >= condition_known_at_ + kRefreshPeriod)
        condition_.reset();
    if (condition_ && condition_->status() == wanted->status() &&
        condition_->reason() == wanted->reason() && condition_->message() == wanted->message())
        return false;

    k8s::Node node;
    Answer answer;
    if (condition_) {
        wanted->mutable_last_heartbeat_time()->set_seconds(now.unix_seconds);
        *wanted->mutable_last_transition_time() = condition_->status() == wanted->status()
                                                      ? condition_->last_transition_time()
                                                      : wanted->last_heartbeat_time();
        *node.mutable_status()->add_conditions() = *wanted;
        answer = call(Verb::kPatch, path, &node, nullptr, now);
    } else {
        answer = call(Verb::kGet, path, nullptr, &node, now);
    }
    if (!answer) {
        // A write whose answer was lost may have been made.
        if (answer.outcome == Outcome::kUnavailable) condition_.reset();
        condition_attempts_.pause(now);
        return true;
    }
    if (condition_) {
        log::info("condition set", {{"status", wanted->status()}, {"reason", wanted->reason()}});
        condition_attempts_ = {};
    }
    condition_.emplace();
    condition_known_at_ = now.steady;
    for (const k8s::NodeCondition& found : node.status().conditions()) {
        if (found.type() == kConditionType) condition_ = found;
    }
    return true;
}

// Namespaces take turns, then the pods of each, and then their troubles.
Reporter::Entry* Reporter::next_in_turn(bool of_pods, Now now) {
    std::map<std::string, uint64_t> last_turn;
    std::vector<Entry*> due;
    for (Entry& entry : history_.records()) {
        const Record& record = entry.second;
        if (record.trouble.pod.has_value() != of_pods) continue;
        const auto pod = record.trouble.pod.value_or(Trouble::Pod());
        for (const std::string& group : {pod.ns, path_of(pod)}) {
            last_turn[group] = std::max(last_turn[group], record.last_turn);
        }
        if (!record.pod_is_gone && (event_is_due(record, now) || eviction_is_due(record, now)))
            due.push_back(&entry);
    }
    const auto next = std::ranges::min_element(due, {}, [&](const Entry* entry) {
        const auto pod = entry->second.trouble.pod.value_or(Trouble::Pod());
        return std::tuple(last_turn[pod.ns], last_turn[path_of(pod)], entry->second.last_turn);
    });
    return next == due.end() ? nullptr : *next;
}

bool Reporter::eviction_is_due(const Record& record, Now now) const {
    return record.trouble.evict && !record.evicted && record.evictions.due(now) && record.since &&
           now.steady >= *record.since + options_.evict_after;
}

void Reporter::send_event(const std::string& key, Record& record, Now now) {
    record.sends.pause(now);
    const auto& pod = record.trouble.pod;
    if (pod && (record.uid.empty() || !pod->claim.empty()) && !find_pod(record, now)) return;
    const k8s::Event event = event_of(key, record, options_.node);
    const std::string path = "/api/v1/namespaces/" + event.metadata().namespace_() + "/events/" +
                             event.metadata().name();
    if (!call(Verb::kApply, path, &event, nullptr, now)) return;
    record.count_sent = record.count;
    record.sends = {};
    log::info("event sent", {{"reason", event.reason()},
                             {"namespace", event.involved_object().namespace_()},
                             {"object", event.involved_object().name()},
                             {"message", event.message()}});
}

void Reporter::evict(const std::string& key, Record& record, Now now) {
    record.evictions.pause(now);
    // The server charges a disruption budget before it checks the UID, so look first.
    const auto pod = find_pod(record, now);
    if (!pod) return;
    // A claim's pods share the context, so each goes in its turn while the over-use lasts.
    const bool is_only_pod = record.trouble.pod->claim.empty();
    record.evicted = is_only_pod && pod->metadata().has_deletion_timestamp();
    if (pod->metadata().has_deletion_timestamp()) return;

    const k8s::Eviction eviction = eviction_of(*pod);
    const Answer answer =
        pod->metadata().annotations().contains(kMirrorAnnotation)
            ? Answer{Outcome::kRefused, "it is a static pod", "remove its manifest from the node"}
            : call(Verb::kCreate, path_of(*record.trouble.pod) + "/eviction", &eviction, nullptr,
                   now);
    const std::string why = "overUse is evict, and this has lasted " +
                            std::to_string(options_.evict_after.count()) + " s: " + record.message;
    Trouble result{.pod = record.trouble.pod};
    result.pod->claim.clear();
    if (answer) {
        record.evicted = is_only_pod;
        result.reason = "RDMAEvicted";
        result.message = event_message("evicted, since its pool's " + why);
        log::info("pod evicted", {{"namespace", result.pod->ns}, {"pod", result.pod->name}});
    } else if (answer.outcome == Outcome::kDisruptionBudget ||
               answer.outcome == Outcome::kRefused) {
        result.reason = "RDMAEvictionBlocked";
        result.message =
            event_message("cannot evict: " + answer.cause +
                          (answer.fix.empty() ? "" : "; " + answer.fix) + ". Its pool's " + why);
    } else {
        return;
    }
    history_.note(result.reason + "/" + key + (is_only_pod ? "" : "/" + record.uid), result, now)
        .uid = record.uid;
}

// The very pod that has the grant. The agent knows only its name, which a later pod may have.
std::optional<k8s::Pod> Reporter::find_pod(Record& record, Now now) {
    if (!record.trouble.pod->claim.empty()) return find_pod_of_claim(record, now);
    k8s::Pod pod;
    const Answer answer = call(Verb::kGet, path_of(*record.trouble.pod), nullptr, &pod, now);
    record.pod_is_gone = answer.outcome == Outcome::kNotFound;
    if (!answer) return std::nullopt;

    const k8s::ObjectMeta& found = pod.metadata();
    const auto mirror = found.annotations().find(kMirrorAnnotation);
    const bool is_static = mirror != found.annotations().end();
    const std::string& uid = is_static ? mirror->second : found.uid();
    // A static pod's copy is made after its grant.
    const bool in_time = is_static || was_made_before_grant(found, *record.trouble.pod, answer);
    record.pod_is_gone = pod.spec().node_name() != options_.node ||
                         (record.uid.empty() ? !in_time : uid != record.uid);
    if (record.pod_is_gone) return std::nullopt;
    record.uid = uid;
    return pod;
}

// The first that it is reserved for now. The agent knows only the one that it was prepared for.
std::optional<k8s::Pod> Reporter::find_pod_of_claim(Record& record, Now now) {
    Trouble::Pod& named = *record.trouble.pod;
    k8s::ResourceClaim claim;
    const Answer answer = call(Verb::kGet, claim_path(named.ns, named.claim), nullptr, &claim, now);
    record.pod_is_gone = answer ? !was_made_before_grant(claim.metadata(), named, answer)
                                : answer.outcome == Outcome::kNotFound;
    const std::string name = first_pod_of(claim);
    if (!answer || record.pod_is_gone || !is_object_name(name)) return std::nullopt;

    named.name = name;
    k8s::Pod pod;
    if (!call(Verb::kGet, path_of(named), nullptr, &pod, now) ||
        pod.spec().node_name() != options_.node)
        return std::nullopt;
    record.uid = pod.metadata().uid();
    return pod;
}

Answer Reporter::call(Verb verb, const std::string& path, const Api::Message* body,
                      Api::Message* reply, Now now) {
    Answer answer = api_.call(verb, path, body, reply);
    log::debug("API call", {{"path", path}});
    if (answer.outcome == Outcome::kUnavailable) {
        quiet_until_ = now.steady + outage_pause_.next(answer);
    } else if (outage_pause_.reset()) {
        log::info("the API server answers again");
    }
    if (!answer)
        log::warn("API call failed",
                  {{"path", path}, {"cause", answer.cause}, {"fix", answer.fix}});
    return answer;
}

}  // namespace verbshare::kube
