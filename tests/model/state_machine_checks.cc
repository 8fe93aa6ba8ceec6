// What must be true of a StateMachineWorld after each step.
#include <algorithm>

#include "tests/model/state_machine_world.h"

namespace verbshare::test {
namespace {

using uverbs::Object;

// Worked out here from the promises, and not asked of the agent.
uint32_t reserved_pages(const FakeDevice& device) {
    const Capacity& capacity = device.capacity;
    return capacity.td_units + (device.nic.limits().blueflame ? capacity.var_units : 0) +
           capacity.shared_pages + capacity.bundles.count * (capacity.bundles.td_units + 1);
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
        if (!lease.has_units() || lease.audit.findings == std::vector{kAwaitingHandBack}) {
            continue;
        }
        insist(lease.audit.findings.empty(), "the audit finds fault with an honest lease");
        for (const UnitKey unit : lease.request.units) {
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
    bool has_dead_hold = false;
    bool has_unknown_dead_hold = false;
    for (const auto& [id, process] : processes_) {
        if (!process.tables.contains(address)) continue;
        const FakeContext& context = fake(process.holding.devices.at(address));
        has_dead_hold = has_dead_hold || !context.alive();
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
    insist(has_dead_hold || report.reset_leases.empty(), "a lease on ", address,
           " is shown as reset, and nobody holds one");
    const auto in_state = [&](LeaseState state) -> size_t {
        return std::ranges::count(report.leases, state, &Lease::state);
    };
    const size_t open = held.size() + std::ranges::count_if(report.leases, [](const Lease& lease) {
                            return lease.waits_until.has_value();
                        });
    insist(in_state(LeaseState::kOpen) == open &&
               device.nic.contexts().size() == 1 + open + in_state(LeaseState::kReady),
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
