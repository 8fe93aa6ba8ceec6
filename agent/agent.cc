#include "agent/agent.h"

namespace verbshare {

Agent::Agent(EventLoop& loop, Setup setup)
    : loop_(loop),
      setup_(std::move(setup)),
      grants_(setup_.state, std::move(setup_.grant_changes)),
      runs_(setup_.state, grants_),
      devices_(setup_.config,
               {.loop = loop,
                .sysfs = setup_.sysfs,
                .device_dir = setup_.device_dir,
                .changed =
                    [this] {
                        leases_.devices_changed();
                        reconciler_.run_soon();
                    }},
               std::move(setup_.node_changes), grants_),
      leases_(loop, devices_),
      control_(loop, setup_.state, std::bind_front(&ControlCalls::handle, &calls_)),
      reconciler_({loop, setup_.config, setup_.state, setup_.lock, setup_.pod_files, grants_, runs_,
                   devices_, leases_, control_.listener()}),
      calls_(reconciler_) {}

Result<> Agent::run() {
    if (auto started = reconciler_.start(); !started) return started;
    loop_.run();
    control_.listener().stop();
    reconciler_.stop();
    return reconciler_.outcome();
}

}  // namespace verbshare
