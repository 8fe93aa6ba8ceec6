#pragma once

#include <gmock/gmock.h>

#include <functional>

#include "base/host/log.h"
#include "kube/events/reporter.h"

namespace verbshare::kube {

using namespace std::chrono_literals;

inline constexpr int64_t kStart = 1'800'000'000;

inline pb::Status healthy_status() {
    pb::Status status;
    status.set_ready(true);
    status.set_plugin_connected(true);
    status.add_units()->set_resource("rdma/mlx5-td");
    status.add_registered("rdma/mlx5-td");
    return status;
}

inline void add_fault(pb::Status& status, const std::string& address, const std::string& reason,
                      const std::string& message = "it is broken; mend it") {
    pb::DeviceStatus& device = *status.add_devices();
    device.set_address(address);
    device.mutable_fault()->set_reason(reason);
    device.mutable_fault()->set_message(message);
}

inline pb::Notice& add_notice(pb::Status& status, const std::string& ns, const std::string& pod,
                              const std::string& reason = "over_use") {
    pb::Notice& notice = *status.add_notices();
    notice.set_reason(reason);
    notice.mutable_container()->set_namespace_(ns);
    notice.mutable_container()->set_pod(pod);
    notice.mutable_container()->set_name("main");
    notice.set_grant("grant");
    notice.set_granted_unix_seconds(kStart);
    notice.mutable_problem()->set_cause("it has too much");
    notice.mutable_problem()->set_fix("ask for more");
    notice.set_count(1);
    return notice;
}

// An API server in memory, and a reporter whose clock the test moves.
class PlayedCluster : public Api {
public:
    struct Call {
        Verb verb;
        std::string path;
        int64_t second;
    };

    PlayedCluster() {
        log::configure({.level = "error"});
        restart();
    }

    Answer watch(const std::string&, const std::string&, const std::function<bool()>&) override {
        ADD_FAILURE() << "the reporter watches nothing";
        return {};
    }

    void restart() { reporter_.emplace(*this, Reporter::Options{"node-1", 60s}); }

    // As the program's loop does.
    void run(std::chrono::seconds time) {
        for (const int64_t end = second + time.count(); second < end; ++second) {
            const Now now{Clock::time_point(24h + second * 1s), kStart + second};
            const Troubles troubles = troubles_of(status, now.unix_seconds);
            for (int steps = 0; reporter_->step(troubles, now); ++steps) {
                ASSERT_LT(steps, 200) << "it never rests";
            }
        }
    }

    k8s::Pod& add_pod(const std::string& ns, const std::string& name, const std::string& uid,
                      int64_t created = kStart - 1) {
        k8s::Pod& pod = pods["/api/v1/namespaces/" + ns + "/pods/" + name] = {};
        pod.mutable_metadata()->set_namespace_(ns);
        pod.mutable_metadata()->set_name(name);
        pod.mutable_metadata()->set_uid(uid);
        pod.mutable_metadata()->mutable_creation_timestamp()->set_seconds(created);
        pod.mutable_spec()->set_node_name("node-1");
        return pod;
    }

    // What `kubectl describe` shows of the object with that UID.
    std::vector<std::string> reasons(const std::string& uid) const {
        std::vector<std::string> found;
        for (const auto& [path, event] : events) {
            if (event.involved_object().uid() == uid) found.push_back(event.reason());
        }
        std::ranges::sort(found);
        return found;
    }

    k8s::NodeCondition condition() const {
        return conditions.empty() ? k8s::NodeCondition() : conditions.back();
    }

    size_t count(std::string_view part_of_path) const {
        return std::ranges::count_if(calls, [&](const Call& call) {
            return call.path.find(part_of_path) != std::string::npos;
        });
    }

    Answer call(Verb verb, const std::string& path, const Message* body, Message* reply) override {
        calls.push_back({verb, path, second});
        if (Answer refusal = refuse ? refuse(path) : Answer(); !refusal) return refusal;
        if (verb == Verb::kApply) {
            events[path].CopyFrom(*body);
        } else if (verb == Verb::kPatch) {
            conditions.push_back(static_cast<const k8s::Node*>(body)->status().conditions(0));
        } else if (verb == Verb::kCreate) {
            const auto* eviction = static_cast<const k8s::Eviction*>(body);
            evicted.push_back(eviction->delete_options().preconditions().uid());
            pods.at(Path(path).parent_path()).mutable_metadata()->mutable_deletion_timestamp();
        } else if (path == "/api/v1/nodes/node-1/status") {
            k8s::Node::Status& node = *static_cast<k8s::Node*>(reply)->mutable_status();
            if (!conditions.empty()) *node.add_conditions() = condition();
            node.add_conditions()->set_type("Ready");
        } else if (claims.contains(path)) {
            reply->CopyFrom(claims.at(path));
        } else if (pods.contains(path)) {
            reply->CopyFrom(pods.at(path));
        } else {
            return {Outcome::kNotFound};
        }
        return {.clock_ahead = clock_ahead};
    }

    Result<pb::Status> status = healthy_status();
    int64_t second = 0;
    std::chrono::seconds clock_ahead{};
    std::function<Answer(const std::string& path)> refuse;

    std::map<std::string, k8s::Pod> pods;
    std::map<std::string, k8s::ResourceClaim> claims;
    std::map<std::string, k8s::Event> events;
    std::vector<k8s::NodeCondition> conditions;  // each that was written
    std::vector<std::string> evicted;            // UIDs
    std::vector<Call> calls;

private:
    std::optional<Reporter> reporter_;
};

}  // namespace verbshare::kube
