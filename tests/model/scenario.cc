#include "tests/model/scenario.h"

#include <algorithm>

#include "proto/state_dir.h"
#include "proto/unit.h"
#include "tests/support/checks.h"

namespace verbshare::test {
namespace {

constexpr size_t kStepsShown = 60;
constexpr size_t kMostHolders = 12;

}  // namespace

Scenario::Scenario(World& world, unsigned seed)
    : world_(world),
      dice_(seed),
      all_units_(world.units()),
      free_(all_units_.begin(), all_units_.end()) {}

void Scenario::run(int steps, OutcomeCounts& counts) {
    try {
        for (int taken = 1; taken <= steps; ++taken) {
            history_.push_back(std::to_string(taken) + ":");
            if (history_.size() > kStepsShown) history_.pop_front();
            const Outcome outcome = step();
            note("(", outcome, ")");
            ++counts[outcome];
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

Scenario::Outcome Scenario::kill_agent() {
    if (!world_.agent_runs()) return {};
    world_.kill_agent();
    return world_.agent_runs() ? "spare the agent" : "kill the agent";
}

Scenario::Outcome Scenario::start_agent() {
    if (world_.agent_runs()) return {};
    world_.start_agent();
    return "start the agent";
}

Scenario::Outcome Scenario::reset_device() {
    const std::string address = must(parse_unit(dice_.pick(all_units_))).address;
    if (address.empty()) return {};  // a bundle's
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
        add_quota(last, unit);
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

std::string describe(const OutcomeCounts& counts) {
    std::string text;
    for (const auto& [outcome, count] : counts) {
        text += Text<127>("  ", count, "\t", outcome, "\n").view();
    }
    return text;
}

}  // namespace verbshare::test
