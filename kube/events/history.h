#pragma once

#include "base/host/event_loop.h"
#include "kube/api.pb.h"
#include "kube/events/troubles.h"

namespace verbshare::kube {

inline constexpr const char* kConditionType = "VerbshareProblem";
// Kubernetes drops an Event an hour after its last change.
inline constexpr std::chrono::minutes kRefreshPeriod{20};

// Durations go by the first, and Kubernetes is told the second.
struct Now {
    Clock::time_point steady;
    int64_t unix_seconds = 0;
};

// Pauses of 2, 4, 8, 16 and 32 s, and then of a minute.
class Pacer {
public:
    bool due(Now now) const { return now.steady >= next_; }
    void pause(Now now);

private:
    Clock::time_point next_;
    std::chrono::seconds last_pause_{1};
};

// One trouble, from when it is first seen until ten minutes after it was last. It has one Event.
struct Record {
    Trouble trouble;
    // Unset while the trouble is absent.
    std::optional<Clock::time_point> since;
    // Whether it has outlasted its grace since then, and how often it has done so in all.
    bool confirmed = false;
    int spells = 0;
    Clock::time_point last_seen;

    // What its Event and the condition say, which follows the trouble at the pace of `updates`.
    std::string message;
    int count = 0;
    Now first_update;
    Now last_update;
    bool outdated = false;
    Pacer updates;

    // From here on they are the Reporter's.
    int count_sent = 0;
    Pacer sends;
    // The pod's, once it has been looked up.
    std::string uid;
    bool pod_is_gone = false;
    bool evicted = false;
    Pacer evictions;
    uint64_t last_turn = 0;
};

// Steadies the troubles, so that one that flaps, or whose numbers keep changing, says little.
class History {
public:
    void observe(const Troubles& troubles, Now now);
    // For something that happens, and does not last.
    Record& note(const std::string& key, const Trouble& trouble, Now now);

    // Without its times. Unset while it is too early to say that all is well.
    std::optional<k8s::NodeCondition> condition(Now now) const;
    std::map<std::string, Record>& records() { return records_; }

private:
    std::map<std::string, Record> records_;
};

}  // namespace verbshare::kube
