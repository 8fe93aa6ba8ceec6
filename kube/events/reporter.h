#pragma once

#include "base/host/token_bucket.h"
#include "kube/api_client.h"
#include "kube/events/history.h"

namespace verbshare::kube {

// Turns troubles into the node's condition, Events and evictions. It reads no clock.
class Reporter {
public:
    struct Options {
        std::string node;
        std::chrono::seconds evict_after{60};
    };

    Reporter(Api& api, Options options) : api_(api), options_(std::move(options)) {}

    // Does the one most urgent thing, in three calls at most, so that the next is chosen from a
    // fresh status. Returns false if nothing was due.
    bool step(const Troubles& troubles, Now now);

private:
    using Entry = std::pair<const std::string, Record>;

    bool update_condition(Now now);
    Entry* next_in_turn(bool of_pods, Now now);
    bool eviction_is_due(const Record& record, Now now) const;
    void send_event(const std::string& key, Record& record, Now now);
    void evict(const std::string& key, Record& record, Now now);
    std::optional<k8s::Pod> find_pod(Record& record, Now now);
    std::optional<k8s::Pod> find_pod_of_claim(Record& record, Now now);
    Answer call(Verb verb, const std::string& path, const Api::Message* body, Api::Message* reply,
                Now now);

    Api& api_;
    Options options_;
    History history_;

    // As the Node has it, and empty if it has none. Unset until it has been read.
    std::optional<k8s::NodeCondition> condition_;
    Clock::time_point condition_known_at_;
    Pacer condition_attempts_;

    // Apart, so that no pod can use up the node's.
    TokenBucket node_turns_{2, 50};
    TokenBucket pod_turns_{2, 50};
    uint64_t turn_ = 0;

    OutagePause outage_pause_{options_.node};
    Clock::time_point quiet_until_;
};

}  // namespace verbshare::kube
