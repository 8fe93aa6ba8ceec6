#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>

#include "agent/grants/grant.h"
#include "proto/control.pb.h"

namespace verbshare {

// On the clock of GrantRecord.
using WallTime = std::chrono::nanoseconds;
WallTime wall_time();

// Works out which grants still belong to a container. The kubelet never says that units were
// released, and it gives an init container's units to the later containers of the same pod.
//
// One fact tells those two apart: all of a pod's grants are allocated before any of them starts. So
// a grant that had started before a younger one named its units is an earlier pod's.
class GrantBook {
public:
    // A grant that never started may be deleted once an Allocate this much younger names one of its
    // units, or once this many do.
    static constexpr std::chrono::minutes kExpiry{10};
    static constexpr size_t kMaxGrantsPerUnit = 64;
    // How long a grant counts as in use when nothing confirms that it is.
    static constexpr std::chrono::seconds kPresumption{60};

    // A start is known by the allocation of the youngest grant that named one of its units by then,
    // which no change of the clock can upset.
    using StartObserver = std::function<void(const GrantPtr&, WallTime start)>;

    explicit GrantBook(StartObserver first_started = {})
        : first_started_(std::move(first_started)) {}

    // `start` is what an earlier book told its observer.
    void add(const GrantPtr& grant, WallTime now, std::optional<WallTime> start = {});
    void remove(const GrantPtr& grant);

    // The grants of the container that is starting with exactly these units.
    Result<std::vector<GrantPtr>> start(const std::vector<Share>& units,
                                        const std::vector<Share>& linked, WallTime now);
    void note_open(const GrantPtr& grant);
    // Returns the grants whose containers this list shows to have finished.
    Result<std::vector<GrantPtr>> set_owners(const pb::OwnersRequest& list);

    // Whether its units have gone to a later pod. It may go on with a lease, and gets no new one.
    bool is_superseded(const GrantPtr& grant) const;
    void supersede(const GrantPtr& grant) { superseded_.insert(grant); }
    const std::set<GrantPtr>& superseded() const { return superseded_; }
    // Those that finished so long ago that no container will start with them again.
    std::vector<GrantPtr> long_finished(WallTime now) const;
    // Those that a container is known or presumed to have, whether or not they have a lease.
    std::vector<GrantPtr> in_use(WallTime now) const;
    // When in_use() next changes with no other cause.
    std::optional<WallTime> next_lapse(WallTime now) const;

    // Null if it is not known.
    const pb::Container* owner(const std::vector<GrantPtr>& grants) const;
    std::vector<GrantPtr> all() const;

private:
    struct Entry {
        WallTime presumed_until;
        WallTime touched;  // allocated, last started, or seen to finish
        std::optional<WallTime> start;
        bool listed = false;
        bool finished = false;
        std::optional<pb::Container> owner;
    };
    using Chain = std::vector<GrantPtr>;  // the grants that name one unit, oldest first

    void note_start(const GrantPtr& grant, Entry& entry);
    const Chain& chain_of(const std::string& address, UnitKey unit) const;
    // For each unit, the youngest grant made before `before` that has no units but these.
    std::set<GrantPtr> grants_within(const std::vector<Share>& units, WallTime before) const;

    StartObserver first_started_;
    std::unordered_map<GrantPtr, Entry> entries_;
    std::map<std::string, std::unordered_map<UnitKey, Chain>> chains_;
    std::set<GrantPtr> superseded_;
};

}  // namespace verbshare
