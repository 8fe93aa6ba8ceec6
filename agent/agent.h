#pragma once

#include "agent/discovery/node_labels.h"
#include "agent/grants/runs.h"
#include "agent/memlock/memlock_hook.h"
#include "agent/reconciler.h"
#include "agent/server/control_calls.h"
#include "agent/state/pod_files.h"
#include "agent/state/state_lock.h"
#include "agent/take_over/hand_over.h"
#include "proto/take_over.h"

namespace verbshare {

// The agent's parts, wired together. All of them run on the event loop. Only the LeaseBook of each
// device runs elsewhere, on that device's worker.
struct Agent {
    EventLoop& loop;
    const Config config;
    const StateDir state;
    const TakeOverOptions& take_over;
    StateLock lock;
    PodFiles pod_files;
    MemlockHook memlock_hook;
    GrantStore grants;
    Inotify node_changes;
    Device::Surroundings surroundings;

    NodeLabels node_labels;
    Runs runs{state, grants};
    DeviceSet devices{config, surroundings, std::move(node_changes), grants, [this] {
                          leases.devices_changed();
                          reconciler.run_soon();
                      }};
    LeaseService leases{loop, devices};
    Reconciler reconciler{*this};
    ControlCalls calls{*this};
    Successors successors{loop, take_over.generation,
                          [this](Fd next) { hand_over_and_stand_down(*this, next.get()); }};
    ControlServer control{loop, state, std::bind_front(&ControlCalls::handle, &calls),
                          std::bind_front(&Successors::add, &successors)};

    // The scheduler does not know of the plugin's grants. So where claims could get their units,
    // they count as in use until the plugin says that they are not.
    std::vector<Account> accounts() const {
        const bool has_dra_pool = std::ranges::any_of(config.pools, &PoolConfig::dra);
        return draw_up_accounts(config, devices.all(), grants.in_use(has_dra_pool));
    }
};

}  // namespace verbshare
