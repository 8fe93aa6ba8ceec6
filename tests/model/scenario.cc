#include "tests/model/scenario.h"

#include <algorithm>

#include "proto/state_dir.h"
#include "proto/unit.h"
#include "tests/support/checks.h"

namespace verbshare::test {
namespace {

constexpr size_t kStepsShown = 60;
constexpr size_t kMostHolders = 12;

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

Scenario::Scenario(World& world, unsigned seed)
    : world_(world),
      dice_(seed),
      all_units_(world.units()),
      free_(all_units_.begin(), all_units_.end()) {}

void Scenario::run(int steps, Tally& tally) {
    try {
        for (int taken = 1; taken <= steps; ++taken) {
            history_.push_back(std::to_string(taken) + ":");
            if (history_.size() > kStepsShown) history_.pop_front();
            const Outcome outcome = step();
            note("(", outcome, ")");
            ++tally[outcome];
            check();
        }
        history_.emplace_back("every pod ends:");
        finish();
    } catch (const std::exception& error) {
        std::string report = std::string(error.what()) + "\nThe last steps:";
        for (const std::string& line : history_) {
            report.append("\n  ").append(line);
        }
        throw std::runtime_error(report);
    }
}

Scenario::Outcome Scenario::step() {
    static constexpr std::array<std::pair<size_t, Outcome (Scenario::*)()>, 13> kWeights{{
        {10, &Scenario::admit_pod},
        {16, &Scenario::start_container},
        {22, &Scenario::open_lease},
        {6, &Scenario::end_holder},
        {5, &Scenario::end_container},
        {1, &Scenario::restart_pod},
        {3, &Scenario::end_pod},
        {3, &Scenario::force_delete_pod},
        {2, &Scenario::list_owners},
        {2, &Scenario::kill_agent},
        {30, &Scenario::start_agent},
        {1, &Scenario::reset_device},
        {19, &Scenario::take_own_step},
    }};
    while (true) {
        const auto& [weight, take] = dice_.pick(kWeights);
        if (dice_.below(30) >= weight) continue;
        if (Outcome outcome = (this->*take)(); !outcome.empty()) return outcome;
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
        ++container.quota[must(parse_unit(id)).address][kind];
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

bool Scenario::must_serve(const Pod& pod, const Tenant& container) {
    return !pod.deleted && world_.agent_runs() && !world_.excuses(container) &&
           std::ranges::none_of(holders_, [&](const auto& entry) {
               const Container* other = entry.second.container;
               return other != &container && share_a_unit(other->units, container.units);
           });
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

Scenario::Outcome Scenario::open_lease() {
    auto running = containers();
    std::erase_if(running, [](const auto& entry) { return !entry.second->running; });
    if (running.empty() || holders_.size() >= kMostHolders) return {};
    const auto [pod, container] = dice_.pick(running);
    const int holder = ++last_id_;
    note("holder ", holder, " of container ", container->id);
    const bool expected = must_serve(*pod, *container);
    const Result<Contexts> contexts = world_.open(holder, *container, expected);
    if (!contexts) {
        insist(!expected, "an open failed for no good reason: ", contexts.error().message);
        note(contexts.error().message);
        return "open, refused";
    }

    holders_[holder] = {container, *contexts};
    container->seen = true;
    insist(contexts->size() == container->quota.size(), "the lease lacks a device");
    bool fresh = false;
    for (const auto& [address, context] : *contexts) {
        note("gets context ", context, " on ", address);
        const auto [known, is_new] = tenant_of_.emplace(std::pair(address, context), container->id);
        insist(known->second == container->id, "that context was container ", known->second, "'s");
        fresh = fresh || is_new;
    }
    insist(!(fresh && container->outlived), "the container took its units back from a later pod");
    return fresh ? "open a fresh lease" : "join a lease";
}

Scenario::Outcome Scenario::end_holder() {
    if (holders_.empty()) return {};
    const int holder = dice_.pick(holders_).first;
    const bool killed = dice_.percent(60);
    note("holder ", holder);
    world_.end(holder, killed);
    holders_.erase(holder);
    return killed ? "kill a holder" : "close a lease";
}

void Scenario::stop(Tenant& container) {
    std::erase_if(holders_, [&](const auto& entry) {
        if (entry.second.container == &container) world_.end(entry.first, true);
        return entry.second.container == &container;
    });
    container.running = false;
}

Scenario::Outcome Scenario::end_container() {
    auto running = containers();
    std::erase_if(running, [](const auto& entry) { return !entry.second->running; });
    if (running.empty()) return {};
    // An init container is short-lived.
    const auto init =
        std::ranges::find_if(running, [](auto& entry) { return entry.second->is_init; });
    const auto [pod, container] = init != running.end() ? *init : dice_.pick(running);
    note("container ", container->id);
    stop(*container);
    if (container->is_init && dice_.percent(90)) ++pod->inits_done;
    return "end a container";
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
    pb::OwnersRequest list;
    for (const auto& [pod, container] : containers()) {
        if (pod->deleted || container->is_init) continue;
        auto& owner = *list.add_owners();
        owner.mutable_container()->set_name(std::to_string(container->id));
        owner.mutable_units()->Assign(container->units.begin(), container->units.end());
    }
    world_.list_owners(list);
    return "list the owners";
}

Scenario::Outcome Scenario::kill_agent() {
    if (!world_.agent_runs()) return {};
    world_.kill_agent();
    return "kill the agent";
}

Scenario::Outcome Scenario::start_agent() {
    if (world_.agent_runs()) return {};
    world_.start_agent();
    return "start the agent";
}

Scenario::Outcome Scenario::reset_device() {
    const std::string address = must(parse_unit(dice_.pick(all_units_))).address;
    note(address);
    world_.reset(address);
    for (auto& [id, holder] : holders_) {
        holder.contexts.erase(address);
    }
    return "reset a device";
}

Scenario::Outcome Scenario::take_own_step() {
    const std::string description = world_.take_own_step(dice_);
    const size_t colon = description.find(": ");
    if (colon != std::string::npos) note(description.substr(colon + 2));
    return description.substr(0, colon);
}

std::vector<std::pair<Scenario::Pod*, Scenario::Tenant*>> Scenario::containers() {
    std::vector<std::pair<Pod*, Tenant*>> all;
    for (Pod& pod : pods_) {
        for (Tenant& container : pod.containers) {
            all.emplace_back(&pod, &container);
        }
    }
    return all;
}

void Scenario::check() {
    // The next agent knows of a start only by a hold.
    if (!world_.agent_runs()) {
        for (const auto& [pod, container] : containers()) {
            container->seen = container->outlived = false;
        }
    }
    std::map<std::string, uint64_t> backed;
    for (const auto& [id, holder] : holders_) {
        for (const std::string& unit : holder.container->units) {
            const auto context = holder.contexts.find(must(parse_unit(unit)).address);
            if (context == holder.contexts.end()) continue;
            const uint64_t first = backed.emplace(unit, context->second).first->second;
            insist(first == context->second, unit, " backs contexts ", first, " and ",
                   context->second);
        }
    }
    world_.check(holders_);
}

// Nothing has leaked if one last container can have every unit.
void Scenario::finish() {
    while (!pods_.empty()) {
        remove(pods_.front());
    }
    world_.calm_down();
    start_agent();
    check();

    Container last{.id = ++last_id_, .units = free_};
    std::map<pb::UnitKind, Units> by_kind;
    for (const std::string& id : all_units_) {
        const Unit unit = must(parse_unit(id));
        by_kind[unit.kind].push_back(id);
        ++last.quota[unit.address][unit.kind];
    }
    for (const auto& [kind, units] : by_kind) {
        last.allocations.push_back({units, world_.allocate(units)});
    }
    const int holder = ++last_id_;
    holders_[holder] = {&last, must(world_.open(holder, last, true))};
    check();
    world_.end(holder, true);
    holders_.clear();
    world_.calm_down();
    check();
    insist(list_directory(StateDir{world_.state_dir()}.set_aside()).empty(), "state was set aside");
}

std::string describe(const Tally& tally) {
    std::string text;
    for (const auto& [outcome, count] : tally) {
        text += Text<127>("  ", count, "\t", outcome, "\n").view();
    }
    return text;
}

}  // namespace verbshare::test
