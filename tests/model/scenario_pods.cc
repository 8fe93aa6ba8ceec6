// The steps of a Scenario that the kubelet takes.
#include <algorithm>

#include "proto/unit.h"
#include "tests/model/scenario.h"
#include "tests/support/checks.h"

namespace verbshare::test {
namespace {

std::string joined(const Units& units) {
    std::string text;
    for (const std::string& unit : units) {
        text.append(text.empty() ? "" : ",").append(unit);
    }
    return text;
}

bool share_a_unit(const std::set<std::string>& a, const std::set<std::string>& b) {
    return std::ranges::any_of(a, [&](const std::string& unit) { return b.contains(unit); });
}

}  // namespace

void Scenario::add_quota(Container& container, const Unit& unit) {
    if (unit.kind != pb::UNIT_KIND_BUNDLE) {
        ++container.quota[unit.address][unit.kind];
        return;
    }
    const pb::Bundle bundle = world_.bundle();
    for (const pb::Bundle::Device& device : bundle.devices()) {
        container.quota[device.address()][pb::UNIT_KIND_TD] += bundle.td_units();
    }
}

// As the kubelet does, it gives an init container's units to the later containers first.
bool Scenario::allocate(Pod& pod, Tenant& container, pb::UnitKind kind,
                        std::set<std::string>& reusable) {
    const size_t count = 1 + dice_.below(kind == pb::UNIT_KIND_TD ? 3 : 2);
    Units units;
    for (const std::set<std::string>* source : {&reusable, &free_}) {
        Units offered;
        std::ranges::copy_if(*source, std::back_inserter(offered), [kind](const std::string& id) {
            return must(parse_unit(id)).kind == kind;
        });
        // Neighbours in the list are mostly on one device, and now and then on two.
        const size_t first = offered.empty() ? 0 : dice_.below(offered.size());
        for (size_t i = 0; i < offered.size() && units.size() < count; ++i) {
            units.push_back(offered[(first + i) % offered.size()]);
        }
    }
    if (units.empty()) return false;

    for (const std::string& id : units) {
        free_.erase(id);
        pod.units.insert(id);
        container.units.insert(id);
        add_quota(container, must(parse_unit(id)));
        reusable.erase(id);
        if (container.is_init) reusable.insert(id);
    }
    note(container.is_init ? "init " : "container ", container.id, " gets ", joined(units), ";");
    container.allocations.push_back({units, world_.allocate(units)});
    return true;
}

Scenario::Outcome Scenario::admit_pod() {
    if (free_.empty()) return {};
    Pod& pod = pods_.emplace_back();
    const size_t inits = dice_.percent(30) ? 1 + dice_.below(2) : 0;
    const size_t total = inits + (dice_.percent(25) ? 2 : 1);
    std::set<std::string> reusable;
    bool fits = true;
    while (fits && pod.containers.size() < total) {
        Tenant& container = pod.containers.emplace_back();
        container.id = ++last_id_;
        container.is_init = pod.containers.size() <= inits;
        std::array kinds{pb::UNIT_KIND_TD, pb::UNIT_KIND_VAR};
        if (world_.bundle().devices_size() > 0 && dice_.percent(25))
            dice_.pick(kinds) = pb::UNIT_KIND_BUNDLE;
        if (dice_.percent(30)) std::swap(kinds[0], kinds[1]);
        for (const pb::UnitKind kind : kinds) {
            if (container.units.empty() || dice_.percent(40))
                allocate(pod, container, kind, reusable);
        }
        fits = !container.units.empty();
    }
    for (const auto& [other, container] : containers()) {
        if (other->deleted && container->seen && share_a_unit(container->units, pod.units)) {
            container->outlived = true;
        }
    }
    if (fits && dice_.percent(95)) return "admit a pod";
    remove(pod);
    return "fail a pod's admission";
}

// PodResources lists no init container, but may list a later one that has the same units.
Units Scenario::linked_to(const Pod& pod, const Units& units) {
    for (const Tenant& container : pod.containers) {
        const auto has = [&](const std::string& id) { return container.units.contains(id); };
        if (container.is_init || container.allocations.size() < 2 ||
            !std::ranges::all_of(units, has)) {
            continue;
        }
        const Units& first = container.allocations[0].units;
        return std::ranges::count(first, units[0]) > 0 ? container.allocations[1].units : first;
    }
    return {};
}

Scenario::Outcome Scenario::start_container() {
    auto waiting = containers();
    std::erase_if(waiting, [](const auto& entry) {
        const auto [pod, container] = entry;
        const Tenant& next = *std::next(pod->containers.begin(), pod->inits_done);
        return pod->deleted || container->running ||
               (next.is_init ? container != &next : container->is_init);
    });
    if (waiting.empty()) return {};
    const auto [pod, container] = dice_.pick(waiting);
    note("container ", container->id);
    container->running = dice_.percent(15);
    if (container->running) return "start with no PreStart";

    // An init container may be linked to the units of a later one.
    bool expected = must_serve(*pod, *container);
    for (const Tenant& later : pod->containers) {
        if (container->is_init) expected = expected && must_serve(*pod, later);
    }
    auto allocations = container->allocations;
    if (dice_.percent(50)) std::ranges::reverse(allocations);
    for (const auto& [units, grant] : allocations) {
        const Units linked = dice_.percent(60) ? linked_to(*pod, units) : Units{};
        if (!linked.empty()) note("linked to ", joined(linked));
        const Result<> started = world_.prestart(units, linked, expected);
        if (started) continue;
        insist(!expected, "PreStart failed for no good reason: ", started.error().message);
        note(started.error().message);
        return "start, refused";
    }
    container->running = container->seen = true;
    return "start";
}

// A new sandbox, in which the init containers run again with their old grants.
Scenario::Outcome Scenario::restart_pod() {
    if (pods_.empty()) return {};
    Pod& pod = dice_.pick(pods_);
    note("the pod of container ", pod.containers.front().id);
    for (Tenant& container : pod.containers) {
        stop(container);
    }
    pod.inits_done = 0;
    return "restart a pod";
}

void Scenario::remove(Pod& pod) {
    for (Tenant& container : pod.containers) {
        stop(container);
    }
    if (!pod.deleted) free_.merge(pod.units);
    pods_.remove_if([&](const Pod& other) { return &other == &pod; });
}

Scenario::Outcome Scenario::end_pod() {
    if (pods_.empty()) return {};
    const auto deleted = std::ranges::find_if(pods_, &Pod::deleted);
    Pod& pod = deleted != pods_.end() && dice_.percent(80) ? *deleted : dice_.pick(pods_);
    note("the pod of container ", pod.containers.front().id);
    remove(pod);
    return "end a pod";
}

Scenario::Outcome Scenario::force_delete_pod() {
    if (pods_.empty() || std::ranges::count_if(pods_, &Pod::deleted) >= 2) return {};
    Pod& pod = dice_.pick(pods_);
    if (std::exchange(pod.deleted, true)) return {};
    note("the pod of container ", pod.containers.front().id);
    free_.insert(pod.units.begin(), pod.units.end());
    return "delete a pod by force";
}

Scenario::Outcome Scenario::list_owners() {
    if (!world_.agent_runs()) return {};
    std::map<std::string, Units> list;
    for (const auto& [pod, container] : containers()) {
        if (pod->deleted || container->is_init) continue;
        list[std::to_string(container->id)].assign(container->units.begin(),
                                                   container->units.end());
    }
    world_.list_owners(list);
    return "list the owners";
}

bool Scenario::must_serve(const Pod& pod, const Tenant& container) {
    return !pod.deleted && world_.agent_runs() && !world_.excuses(container) &&
           std::ranges::none_of(holders_, [&](const auto& entry) {
               const Container* other = entry.second.container;
               return other != &container && share_a_unit(other->units, container.units);
           });
}

}  // namespace verbshare::test
