#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "plugin/allocation/owners.h"
#include "proto/placement.h"
#include "proto/state_dir.h"

namespace verbshare::plugin {

// Works out which grants still belong to a container, and marks the others as over. The kubelet
// never says that units were released, and it gives an init container's units to the later
// containers of the same pod.
//
// One fact tells those two apart: all of a pod's grants are allocated before any of them starts. So
// a grant that had started before a younger one named its units is an earlier pod's.
//
// An init container's units stay taken until its pod ends, and PodResources never lists them. Its
// pod is that of a container which reuses one of them, or else the one that had just arrived when
// the kubelet asked for them.
//
// For one thread. What it needs after a restart is in the state directory.
class GrantTracker {
public:
    // A grant that never started is over once an Allocate this much later names one of its units,
    // or once this many do.
    static constexpr std::chrono::minutes kExpiry{10};
    static constexpr size_t kMaxGrantsPerUnit = 64;
    // An init container whose pod is not known gets this long from its start to open its lease.
    static constexpr std::chrono::seconds kUnlistedGrace{30};

    // Of one resource, as the kubelet counts it.
    struct Usage {
        DeviceCounts free;  // and healthy
        size_t largest_grant = 0;
        // The devices of the init containers' units that the pod being admitted will use first.
        std::set<std::string> reusable_on;
    };

    explicit GrantTracker(StateDir state) : state_(std::move(state)) {}

    // Takes in the grants on disk that it does not know. It fails if one cannot be read for now.
    Result<> load(Clock::time_point now);

    // The kubelet asks which of these sorted units the next grant should have. `owners` is null if
    // PodResources failed.
    void note_request(const std::string& resource, const std::vector<Unit>& available,
                      const std::vector<Unit>& reused, const Owners* owners);
    // Allocate has made this grant.
    void add(const std::string& name, const pb::GrantRecord& record, Clock::time_point now);
    // A container is starting with exactly these sorted units. Returns the names of its grants:
    // this one, then its others if `owners` shows them. `owners` is null if PodResources failed.
    Result<std::vector<std::string>> start(const std::string& resource,
                                           const std::vector<Unit>& units, const Owners* owners,
                                           Clock::time_point now);
    void note_owners(const Owners& owners);
    // Ends the grants that finished long ago and have a unit that no Allocate can name again.
    void end_unoffered(const pb::Inventory& inventory, Clock::time_point now);

    // The calls above write start and over/ files at once. This tries again those that failed.
    Result<> save();

    // Leaves out the grants of which nothing is known.
    pb::UseRequest uses() const;
    // Those that have a grant which is not over.
    std::set<std::string> resources() const;
    Usage usage(const pb::Resource& resource) const;
    // A new grant's time must be greater.
    int64_t youngest_unix_nanos() const { return youngest_unix_nanos_; }

private:
    struct Grant {
        std::string name;
        std::string resource;
        std::vector<Unit> units;  // sorted
        // These two only order grants. Durations are measured on the monotonic clock.
        int64_t allocated;
        std::optional<int64_t> start;  // as in pb::GrantStart
        Clock::time_point added;
        Clock::time_point touched;  // added, last started, or seen to finish
        bool has_pod = false;       // by the last list
        std::optional<bool> in_use;
        std::optional<pb::Container> owner;  // with no container's name for an init container
        PodNames maybe_of;  // the pods of which one has it, while nothing else tells
        bool pod_had_units = false;
        bool pod_saved = false;

        bool was_listed() const { return owner && !owner->name().empty(); }

        bool long_finished(Clock::time_point now) const {
            return in_use == false && now - touched >= kExpiry;
        }
    };
    using Chain = std::vector<Grant*>;  // the grants that name one unit, oldest first

    Grant* insert(const std::string& name, const pb::GrantRecord& record, Clock::time_point now);
    std::set<Grant*> superseded_around(const Grant& grant) const;
    void end(const std::set<Grant*>& grants);
    void note_start(Grant& grant);
    void note_free(Grant& grant);
    void find_pods_by_units(std::vector<Grant*>& unlisted);
    void find_pod_by_arrival(Grant& grant, const PodNames& with_units);
    void forget_arrival(Grant& grant);
    bool was_opened(const Grant& grant) const;
    // The grants of exactly these units that were known at `time`.
    Chain matching(const std::string& resource, const std::vector<Unit>& units,
                   Clock::time_point time) const;

    const StateDir state_;
    std::map<std::string, Grant> grants_;  // by name; none is over
    // By resource, since the kubelet keeps books for each.
    std::map<std::string, std::map<Unit, Chain>> chains_;
    std::set<std::string> unsaved_starts_;
    std::set<std::string> unsaved_ends_;
    Clock::time_point last_list_;
    PodNames without_units_;  // in the last list
    // The last to appear there. The kubelet takes in no other pod while it admits one.
    PodNames arrived_;
    Clock::time_point arrived_at_;
    PodNames requesting_;  // for the next grant
    int64_t youngest_unix_nanos_ = 0;
};

}  // namespace verbshare::plugin
