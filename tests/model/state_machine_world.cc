#include "tests/model/state_machine_world.h"

#include <algorithm>

#include "tests/model/grant_files.h"
#include "tests/support/checks.h"

namespace verbshare::test {
namespace {

using namespace std::chrono_literals;

struct Sigkill {};

constexpr Bundles kBundles{.count = 2, .td_units = 2};
constexpr uint32_t kBundlePages = 6;

}  // namespace

StateMachineWorld::StateMachineWorld(unsigned seed) : luck_(~seed), outside_(seed) {
    must(state_.create());
    for (const std::string address : {"a", "b"}) {
        // The first device is an ordinary one. The second has one VAR, or 64 KiB pages with several
        // VARs in each, or no BlueFlame.
        DeviceLimits limits = fake_limits(24 + kBundlePages + luck_.below(8), 3);
        Capacity capacity{.td_units = 8, .var_units = 2};
        if (address == "b" && seed % 3 == 0) limits.var_count = capacity.var_units = 1;
        if (address == "b" && seed % 3 == 1) {
            limits = fake_limits(24 + kBundlePages, 40, 65536);
            limits.var_offset = 12288;
        }
        if (address == "b" && seed % 3 == 2) {
            limits.blueflame = false;
            capacity = {.var_units = 3};
        }
        capacity.shared_pages = capacity.td_units + capacity.var_units;
        capacity.bundles = kBundles;
        devices_.try_emplace(address, limits, capacity).first->second.nic.faults() = {
            [this, address](std::string_view call) { return refuse(address, call); },
            [this, address] { return troubles_[address].thief && luck_.percent(25); }};
    }
    agent_ = std::make_unique<BareAgent>(state_, devices_);
}

int StateMachineWorld::refuse(const std::string& address, std::string_view call) {
    Trouble& trouble = troubles_[address];
    if (trouble.calls_until_kill > 0 && --trouble.calls_until_kill == 0 && !holds_a_lost_record())
        throw Sigkill{};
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
        // The agent works on a request's devices side by side. BareAgent takes them in turn, and
        // each may have a lease to drain first.
        Result<> result = call();
        for (size_t waits = 0; patient && result.code() == EAGAIN && waits < devices_.size();
             ++waits) {
            agent_->upkeep([] { return false; });
            result = call();
        }
        return result;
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
    for (uint32_t index = 0; index < kBundles.count; ++index) {
        units.push_back(unit_id("", pb::UNIT_KIND_BUNDLE, index));
    }
    return units;
}

pb::Bundle StateMachineWorld::bundle() {
    pb::Bundle bundle;
    bundle.set_td_units(kBundles.td_units);
    for (const auto& [address, device] : devices_) {
        bundle.add_devices()->set_address(address);
    }
    return bundle;
}

Path StateMachineWorld::allocate(const Units& units) {
    pb::GrantRecord record = record_of(units);
    if (units.front().starts_with("bundle")) {
        *record.mutable_bundle() = bundle();
        record.set_preload(true);
    }
    return plugin_.allocate(record);
}

Result<> StateMachineWorld::prestart(const Units& units, const Units& linked, bool patient) {
    const auto names = plugin_.start(units, linked);
    if (!names) return names.error();
    return ask([&] { return agent_->prestart(*names); }, patient);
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
    for (const auto& [address, lease] : process.holding.devices) {
        insist(fake(lease).alive(), "a dead context was handed out");
        contexts[address] = fake(lease).id();
        process.tables.emplace(address, must(wire::Table::read(lease.table->get())));
        process.mappings.push_back(fake(lease).map_all());
        // Now and then so many that the drain is cut up.
        for (size_t queues = luck_.percent(10) ? 100 : 1; queues > 0; --queues) {
            fake(lease).create_qp();
        }
    }
    processes_.emplace(holder, std::move(process));
    return contexts;
}

void StateMachineWorld::list_owners(const std::map<std::string, Units>& containers) {
    tell([&] { agent_->note_use(plugin_.list(containers)); });
}

void StateMachineWorld::end(int holder, bool killed) {
    just_settled_ = false;
    for (const auto& [address, lease] : processes_.at(holder).holding.devices) {
        if (!killed || !fake(lease).alive() || !luck_.percent(10)) continue;
        leftovers_.push_back(
            {address, fake(lease).count(uverbs::Object::kUar), fake(lease).map_all()});
    }
    processes_.erase(holder);
    if (luck_.percent(40)) return upkeep();
    if (luck_.percent(50)) tell([&] { agent_->upkeep([&] { return luck_.percent(10); }); });
}

// No later agent can see a hold on a file that has been removed.
bool StateMachineWorld::holds_a_lost_record() const {
    return std::ranges::any_of(processes_, [](const auto& entry) {
        return std::ranges::any_of(entry.second.holding.records, [](const auto& record) {
            return is_lost(record.first / kGrantRecordFile, file_id(record.second.get()));
        });
    });
}

void StateMachineWorld::kill_agent() {
    if (holds_a_lost_record()) return;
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
    tell([&] { agent_->upkeep([] { return false; }); });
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
    if (agent_ && dice.percent(15)) return clean(dice);
    if (!lost_starts_ && dice.percent(25)) {
        plugin_.restart();
        return "restart the plugin";
    }
    plugin_.pass(dice.percent(10) ? 11min : 20s);
    static constexpr std::array kPauses{100ms, 1000ms, 20000ms};
    outside_.pass(dice.pick(kPauses));
    upkeep();
    return "let time pass";
}

std::string StateMachineWorld::clean(Dice& dice) {
    agent_->mend_directory();
    std::vector<Path> paths{state_.grants(), state_.drafts(), state_.over(), state_.runs()};
    for (const std::string& name : list_directory(state_.grants())) {
        if (dice.percent(80)) continue;
        paths.insert(paths.end(),
                     {state_.grants() / name, state_.grants() / name / kGrantRecordFile});
    }
    const Path path = dice.pick(paths);
    lost_starts_ = lost_starts_ || path == state_.grants() || path.parent_path() == state_.grants();
    remove_tree(path);
    agent_->mend_directory();
    insist(exists(path), path, " was not put back");
    return "a cleaner removes something: " + path.lexically_relative(state_.root).native();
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

}  // namespace verbshare::test
