#pragma once

#include <deque>
#include <list>

#include "tests/model/world.h"

namespace verbshare::test {

// How often each kind of step was taken, and how it ended.
using OutcomeCounts = std::map<std::string, int>;

// Plays a kubelet, its containers and bad luck at random, and checks after each step that:
//
//   - no unit backs two contexts, and no context reaches two containers;
//   - a container whose units are free is served;
//   - a container whose units have gone to a later pod gets no new context;
//   - pages add up, which the World checks.
class Scenario {
public:
    Scenario(World& world, unsigned seed);

    // Takes the steps, then ends every pod and checks that nothing is left. A broken promise throws
    // with the last steps.
    void run(int steps, OutcomeCounts& counts);

private:
    struct Tenant : Container {
        bool is_init = false;
        bool running = false;
        bool seen = false;      // the plugin can know that it started
        bool outlived = false;  // and then its units went to a later pod
    };
    struct Pod {
        std::list<Tenant> containers;  // the init containers first
        size_t inits_done = 0;
        std::set<std::string> units;
        bool deleted =
            false;  // by force: the kubelet has its units back, and its processes live on
    };
    // The name under which a step is tallied, or empty if it cannot be taken now.
    using Outcome = std::string;

    Outcome step();
    Outcome admit_pod();
    Outcome start_container();
    Outcome open_lease();
    Outcome end_holder();
    Outcome end_container();
    Outcome restart_pod();
    Outcome end_pod();
    Outcome force_delete_pod();
    Outcome list_owners();
    Outcome kill_agent();
    Outcome start_agent();
    Outcome reset_device();
    Outcome take_own_step();

    void add_quota(Container& container, const Unit& unit);
    bool allocate(Pod& pod, Tenant& container, pb::UnitKind kind, std::set<std::string>& reusable);
    Units linked_to(const Pod& pod, const Units& units);
    bool must_serve(const Pod& pod, const Tenant& container);
    void stop(Tenant& container);
    void remove(Pod& pod);
    std::vector<std::pair<Pod*, Tenant*>> containers();
    void check();
    void finish();

    template <typename... Parts>
    void note(const Parts&... parts) {
        history_.back() += Text<1023>(" ", parts...).view();
    }

    World& world_;
    Dice dice_;
    const Units all_units_;
    std::set<std::string> free_;
    std::list<Pod> pods_;
    Holders holders_;
    std::map<std::pair<std::string, uint64_t>, int> tenant_of_;  // of every context there has been
    int last_id_ = 0;
    std::deque<std::string> history_;
};

// One line for each kind of step.
std::string describe(const OutcomeCounts& counts);

}  // namespace verbshare::test
