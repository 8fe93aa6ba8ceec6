#include "agent/reports/publisher.h"

#include <algorithm>

#include "agent/reports/events.h"
#include "agent/set_aside.h"
#include "base/host/log.h"

namespace verbshare {
namespace {

using namespace std::chrono_literals;

bool is_advertised(const Grant& grant, const std::vector<Account>& accounts) {
    return std::ranges::all_of(grant.shares, [&](const Share& share) {
        const UnitKey last = share.units.back();
        return std::ranges::any_of(accounts, [&](const Account& account) {
            return account.device->address() == share.address &&
                   account.resources[kind_of(last)] == grant.resource &&
                   index_of(last) < units_of(account.device->capacity(), kind_of(last));
        });
    });
}

}  // namespace

Publisher::Publisher(EventLoop& loop, const Config& config, StateDir state, DeviceSet& devices,
                     GrantStore& grants, PodFiles& pod_files)
    : loop_(loop),
      config_(config),
      state_(std::move(state)),
      devices_(devices),
      grants_(grants),
      pod_files_(pod_files) {}

pb::Inventory Publisher::read_last() {
    pb::Inventory last;
    auto read = read_state(state_.inventory(), last);
    if (read) return last;
    if (read.code() != ENOENT) set_aside(state_, state_.inventory(), read.error());
    return {};
}

void Publisher::publish_soon() {
    if (!soon_) soon_ = loop_.after(ready_ ? 50ms : 1ms, [this] { publish(); });
}

void Publisher::publish() {
    const WallTime now = wall_time();
    std::set<std::string> named;
    for (std::string& address : addresses_of(grants_.book().all())) {
        named.insert(std::move(address));
    }
    devices_.note_named(std::move(named));
    accounts_ = draw_up_accounts(config_, devices_.all(), grants_.book().in_use(now));
    for (const Account& account : accounts_) {
        devices_.find(account.device->address())->honour(account.granted);
    }
    soon_.reset();
    if (!ready_ && !devices_.tried_all()) return;

    for (const Account& account : accounts_) {
        log_fault_change(*account.device, account.fault);
        devices_.find(account.device->address())->set_fault(account.fault);
    }
    pb::Inventory inventory = make_inventory(config_, accounts_);
    inventory.set_pod_files(pod_files_.current());
    devices_.save_pauses(inventory);
    write(std::move(inventory));
    retire_grants(now);

    std::optional<WallTime> next = problem_ ? now + 1s : grants_.book().next_lapse(now);
    later_ = next ? loop_.after(*next - now, [this] { publish(); }) : nullptr;
    if (std::exchange(ready_, true)) return;
    if (const auto& why = devices_.driver_problem()) log::warn("no device", {{"detail", *why}});
    log::info("agent ready", {{"version", VERBSHARE_VERSION}, {"state_dir", state_.root.native()}});
}

void Publisher::retire_grants(WallTime now) {
    // No Allocate will ever name these again, which is how other grants come to an end.
    for (const GrantPtr& grant : grants_.book().long_finished(now)) {
        if (!is_advertised(*grant, accounts_)) grants_.book().supersede(grant);
    }
    grants_.retire();
    pod_files_.remove_unused(grants_.book().all());
}

void Publisher::write(pb::Inventory inventory) {
    std::string bytes = encode_state(inventory);
    if (bytes == written_ && !problem_) return;
    log_offer_changes(inventory_, accounts_);
    inventory_ = std::move(inventory);
    written_ = std::move(bytes);

    auto saved = replace_file(state_.inventory(), written_, 0600);
    if (saved) return problem_.reset();
    const std::string why = std::string(saved.error().message.view()) +
                            "; the kubelet's view is out of date until there is space there";
    if (why != problem_) log::error("cannot write the inventory", {{"error", why}});
    problem_ = why;
}

}  // namespace verbshare
