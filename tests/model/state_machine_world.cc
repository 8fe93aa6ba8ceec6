#include "tests/model/state_machine_world.h"

#include <algorithm>

#include "tests/model/grant_files.h"
#include "tests/support/checks.h"

namespace verbshare::test {
namespace {

using namespace std::chrono_literals;
using uverbs::Object;

struct Sigkill {};

FakeContext& fake(const Handout& handout) {
    return static_cast<FakeContext&>(*handout.context);
}

// Worked out here from the design, and not asked of the agent.
uint32_t reserved_pages(const FakeDevice& device) {
    const Capacity& capacity = device.capacity;
    return capacity.td_units + (device.nic.limits().blueflame ? capacity.var_units : 0) +
           capacity.shared_pages;
}

// The system pages in which the neighbour has no VAR.
size_t usable_var_pages(const FakeNic& nic) {
    std::set<uint64_t> all;
    std::set<uint64_t> spoiled;
    for (uint32_t index = 0; index < nic.limits().var_count; ++index) {
        all.insert(nic.page_of_var(index));
        if (nic.vars().owners[index] == FakePool::kNeighbour)
            spoiled.insert(nic.page_of_var(index));
    }
    return all.size() - spoiled.size();
}

}  // namespace

StateMachineWorld::StateMachineWorld(unsigned seed) : luck_(~seed) {
    must(state_.create());
    for (const std::string address : {"a", "b"}) {
        // The first device is an ordinary one. The second has one VAR, or 64 KiB pages with several
        // VARs in each, or no BlueFlame.
        DeviceLimits limits = fake_limits(24 + luck_.below(8), 3);
        Capacity capacity{.td_units = 8, .var_units = 2};
        if (address == "b" && seed % 3 == 0) limits.var_count = capacity.var_units = 1;
        if (address == "b" && seed % 3 == 1) {
            limits = fake_limits(24, 40, 65536);
            limits.var_offset = 12288;
        }
        if (address == "b" && seed % 3 == 2) {
            limits.blueflame = false;
            capacity = {.var_units = 3};
        }
        capacity.shared_pages = capacity.td_units + capacity.var_units;
        devices_.try_emplace(address, limits, capacity).first->second.nic.faults() = {
            [this, address](std::string_view call) { return refuse(address, call); },
            [this, address] { return troubles_[address].thief && luck_.percent(25); }};
    }
    agent_ = std::make_unique<BareAgent>(state_, devices_);
}

int StateMachineWorld::refuse(const std::string& address, std::string_view call) {
    Trouble& trouble = troubles_[address];
    if (trouble.calls_until_kill > 0 && --trouble.calls_until_kill == 0) throw Sigkill{};
    if (!trouble.failures || !luck_.percent(10)) return 0;
    // Only a firmware command gives EIO while the device is there.
    static constexpr std::array kFirmwareErrors{EIO, EINVAL, ETIMEDOUT, EBUSY, ENOMEM};
    const bool is_command = call == "create_context" || call == "alloc_pd" || call == "alloc_page";
    return is_command ? luck_.pick(kFirmwareErrors) : ENOMEM;
}

Result<> StateMachineWorld::ask(const std::function<Result<>()>& call, bool patient) {
    just_settled_ = false;
    if (!agent_) return fail(ETIMEDOUT, "no agent runs");
    try {
        Result<> result = call();
        if (!patient || result.code() != EAGAIN) return result;
        agent_->upkeep();
        return call();
    } catch (const Sigkill&) {
        kill_agent();
        return fail(ETIMEDOUT, "the agent was killed");
    }
}

void StateMachineWorld::tell(const std::function<void()>& call) {
    std::ignore = ask([&] { return call(), Result<>(); });
}

Units StateMachineWorld::units() {
    Units units;
    for (const auto& [address, device] : devices_) {
        for (uint32_t index = 0; index < device.capacity.td_units; ++index) {
            units.push_back(unit_id(address, pb::UNIT_KIND_TD, index));
        }
        for (uint32_t index = 0; index < device.capacity.var_units; ++index) {
            units.push_back(unit_id(address, pb::UNIT_KIND_VAR, index));
        }
    }
    return units;
}

Path StateMachineWorld::allocate(const Units& units) {
    return write_grant(state_, units, now_ += 1ms);
}

Result<> StateMachineWorld::prestart(const Units& units, const Units& linked, bool patient) {
    return ask([&] { return agent_->prestart(shares_of(units), shares_of(linked), now_); },
               patient);
}

Result<Contexts> StateMachineWorld::open(int holder, const Container& container, bool patient) {
    Process process{&container};
    for (const auto& [units, grant] : container.allocations) {
        auto record = open_record(grant);
        if (!record) return fail(record.code(), "the grant was deleted");
        process.holding.records.emplace_back(grant, std::move(*record));
    }
    auto opened = ask([&] { return agent_->open(process.holding); }, patient);
    if (!opened) return opened.error();

    Contexts contexts;
    for (const auto& [address, handout] : process.holding.devices) {
        insist(fake(handout).alive(), "a dead context was handed out");
        contexts[address] = fake(handout).id();
        process.tables.emplace(address, must(wire::Table::read(handout.table->get())));
        process.mappings.push_back(fake(handout).map_all());
        if (fake(handout).count(Object::kQp) == 0) fake(handout).create_qp();
    }
    processes_.emplace(holder, std::move(process));
    return contexts;
}

void StateMachineWorld::list_owners(pb::OwnersRequest owners) {
    owners.set_listed_unix_nanos(now_.count());
    tell([&] { agent_->set_owners(owners); });
}

void StateMachineWorld::end(int holder, bool killed) {
    just_settled_ = false;
    for (const auto& [address, handout] : processes_.at(holder).holding.devices) {
        if (!killed || !fake(handout).alive() || !luck_.percent(10)) continue;
        leftovers_.push_back({address, fake(handout).count(Object::kUar), fake(handout).map_all()});
    }
    processes_.erase(holder);
    if (luck_.percent(50)) upkeep();
}

void StateMachineWorld::kill_agent() {
    agent_.reset();
    for (auto& [id, process] : processes_) {
        process.known = false;
    }
}

void StateMachineWorld::start_agent() {
    just_settled_ = false;
    for (auto& [address, device] : devices_) {
        if (!device.nic.alive()) device.nic.come_back();
    }
    try {
        agent_ = std::make_unique<BareAgent>(state_, devices_);
    } catch (const Sigkill&) {
        agent_.reset();
    }
}

// The agent notices at its next upkeep, so a request may come first.
void StateMachineWorld::reset(const std::string& address) {
    just_settled_ = false;
    devices_.at(address).nic.crash();
    std::erase_if(leftovers_, [&](const Leftover& left) { return left.address == address; });
}

void StateMachineWorld::upkeep() {
    for (auto& entry : devices_) {
        if (entry.second.nic.alive()) continue;
        entry.second.nic.come_back();
        tell([&] { agent_->notice_reset(entry.first); });
    }
    tell([&] { agent_->upkeep(); });
    just_settled_ = agent_runs();
}

std::string StateMachineWorld::hand_back() {
    for (auto& entry : processes_) {
        Process& process = entry.second;
        if (process.known || !agent_ || luck_.percent(30)) continue;
        const Result<> result = ask([&] { return agent_->hand_back(process.holding); });
        if (!agent_) return "kill the agent in a hand-back";
        // A grant whose devices were all reset has no hold, so a later pod's may have replaced it.
        const bool lost_a_grant = std::ranges::any_of(
            process.holding.records, [](const auto& record) { return !exists(record.first); });
        if (!result && !lost_a_grant) {
            insist(std::ranges::any_of(troubles_, [](auto& at) { return at.second.failures; }),
                   "a hand-back was refused: ", result.error().message);
        }
        process.known = !!result;
        return "hand a lease back: holder " + std::to_string(entry.first);
    }
    return {};
}

std::string StateMachineWorld::take_own_step(Dice& dice) {
    just_settled_ = false;
    if (std::string handed = hand_back(); !handed.empty()) return handed;
    const std::string& address = dice.pick(devices_).first;
    if (dice.percent(35)) return disturb(address, dice) + ": " + address;
    if (dice.percent(45)) {
        calm_down(address);
        return "calm a device: " + address;
    }
    now_ += dice.percent(10) ? 11min : 20s;
    upkeep();
    return "let time pass";
}

std::string StateMachineWorld::disturb(const std::string& address, Dice& dice) {
    FakeNic& nic = devices_.at(address).nic;
    switch (dice.below(8)) {
        case 0:
            nic.neighbour_drains();
            troubles_[address].thief = true;
            return "a neighbour catches pages";
        case 1:
            troubles_[address].failures = true;
            return "commands start to fail";
        case 2:
            troubles_[address].calls_until_kill = 1 + static_cast<int>(dice.below(30));
            return "set a SIGKILL for the middle of a call";
        case 3:
            tell([&] { agent_->set_paused(address, true); });
            return "pause";
        default:
            nic.neighbour_drains();
            return "a neighbour drains the device";
    }
}

void StateMachineWorld::calm_down(const std::string& address) {
    troubles_[address] = {};
    std::erase_if(leftovers_, [&](const Leftover& left) { return left.address == address; });
    // One that has taken none of the reserved pages may as well stay.
    if (!is_calm(address)) devices_.at(address).nic.neighbour_leaves();
    tell([&] { agent_->set_paused(address, false); });
    upkeep();
}

void StateMachineWorld::calm_down() {
    troubles_.clear();
    for (auto& [address, device] : devices_) {
        device.nic.neighbour_leaves();
        calm_down(address);
    }
}

bool StateMachineWorld::is_calm(const std::string& address) {
    const FakeDevice& device = devices_.at(address);
    const FakePool& pages = device.nic.pages();
    const Trouble& trouble = troubles_[address];
    return agent_ && agent_->stock(address) && agent_->stock(address)->alive() && !trouble.thief &&
           !trouble.failures && std::ranges::count(leftovers_, address, &Leftover::address) == 0 &&
           pages.owners.size() - pages.count(FakePool::kNeighbour) >= reserved_pages(device) &&
           usable_var_pages(device.nic) >= device.capacity.var_units;
}

bool StateMachineWorld::excuses(const Container& container) {
    return std::ranges::any_of(troubles_,
                               [](auto& at) { return at.second.calls_until_kill > 0; }) ||
           std::ranges::any_of(container.quota, [this](auto& at) { return !is_calm(at.first); }) ||
           std::ranges::any_of(processes_, [&](const auto& entry) {
               return entry.second.container == &container && !entry.second.known;
           });
}

// While a lease is held, nothing takes its pages.
void StateMachineWorld::check_holder(const Process& process, const std::string& address) {
    const FakeContext& context = fake(process.holding.devices.at(address));
    const wire::Table& table = process.tables.at(address);
    const auto [tds, vars] = process.container->quota.at(address);
    const uint32_t pages = tds + (devices_.at(address).nic.limits().blueflame ? vars : 0);
    insist(table.header().td_units == tds && table.pages().size() == pages &&
               table.vars().size() == vars && context.count(Object::kUar) == pages + 1 &&
               context.count(Object::kVar) == vars,
           "context ", context.id(), " on ", address, " does not have just its quota");
    const auto all_there = [&](Object type, std::span<const wire::Page> listed) {
        return std::ranges::all_of(listed, [&](const wire::Page& page) {
            return context.has(type, page.handle, page.id);
        });
    };
    insist(all_there(Object::kUar, table.pages()) && all_there(Object::kVar, table.vars()) &&
               all_there(Object::kUar, {&table.header().shared_page, 1}) &&
               context.has(Object::kPd, table.header().pd_handle, table.header().pd_number),
           "context ", context.id(), " on ", address, " lacks what its table lists");
}

void StateMachineWorld::check_books(const std::string& address) {
    const LeaseReport report = agent_->report(address);
    std::set<UnitKey> leased;
    for (const Lease& lease : report.leases) {
        // Until the hand-back, the agent cannot tell a context that a reset ended from a live one.
        if (lease.state == LeaseState::kDraining ||
            lease.audit.findings == std::vector{kAwaitingHandBack}) {
            continue;
        }
        insist(lease.audit.findings.empty(), "the audit finds fault with an honest lease");
        for (const UnitKey unit : lease.claim.units) {
            insist(leased.insert(unit).second, "the books have ",
                   unit_id(address, kind_of(unit), index_of(unit)), " in two leases");
        }
    }
    const auto stock = agent_->stock(address);
    insist(report.held.pages == (stock ? stock->count(Object::kUar) : 0), "the stock on ", address,
           " does not have the ", report.held.pages, " pages that the books say");
    if (just_settled_ && is_calm(address)) {
        insist(report.held == report.wanted, "the stock on ", address, " is not what it should be");
    }
}

void StateMachineWorld::check_pages(const std::string& address) {
    FakeDevice& device = devices_.at(address);
    const FakePool& pool = device.nic.pages();
    insist(pool.count(FakePool::kLost) == 0, "a page of ", address, " was freed under a QP");

    std::set<uint64_t> held;
    std::map<uint64_t, uint64_t> context_of_var_page;
    bool has_unknown_dead_hold = false;
    for (const auto& [id, process] : processes_) {
        if (!process.tables.contains(address)) continue;
        const FakeContext& context = fake(process.holding.devices.at(address));
        has_unknown_dead_hold = has_unknown_dead_hold || (!context.alive() && !process.known);
        if (!context.alive()) continue;
        check_holder(process, address);
        held.insert(context.id());
        for (const wire::Page& var : process.tables.at(address).vars()) {
            const auto at =
                context_of_var_page.emplace(device.nic.page_of_var(var.id), context.id());
            insist(at.first->second == context.id(), "two leases have VARs in one page of ",
                   address);
        }
    }

    uint32_t left_over = 0;
    for (const Leftover& left : leftovers_) {
        if (left.address == address) left_over += left.pages;
    }
    const uint32_t taken = pool.count(FakePool::kContext);
    const uint32_t reserved = reserved_pages(device);
    insist(taken <= reserved + left_over, taken, " pages of ", address, " are taken for ",
           reserved);
    if (!agent_ && left_over == 0) {
        insist(device.nic.contexts().size() == held.size(), "a context outlived the agent");
    }
    if (!just_settled_ || !is_calm(address) || has_unknown_dead_hold) return;
    insist(taken == reserved, taken, " pages of ", address, " are reserved, not ", reserved);
    const LeaseReport report = agent_->report(address);
    const auto in_state = [&](LeaseState state) -> size_t {
        return std::ranges::count(report.leases, state, &Lease::state);
    };
    insist(in_state(LeaseState::kOpen) == held.size() &&
               device.nic.contexts().size() == 1 + held.size() + in_state(LeaseState::kReady),
           "the leases on ", address, " are not those of its holders");
}

void StateMachineWorld::check(const Holders& holders) {
    insist(holders.size() == processes_.size(), "the test has lost count of its holders");
    for (const auto& [address, device] : devices_) {
        if (!device.nic.alive()) continue;
        if (agent_) check_books(address);
        check_pages(address);
    }
}

}  // namespace verbshare::test
