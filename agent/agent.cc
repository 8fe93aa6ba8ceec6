#include "agent/agent.h"

#include "agent/reports/events.h"

namespace verbshare {

Agent::Agent(EventLoop& loop, Setup setup)
    : loop(loop),
      config(std::move(setup.config)),
      state(setup.state),
      pod_files(std::move(setup.pod_files)),
      grants(state, std::move(setup.grant_changes), grant_observer()),
      devices(config, device_surroundings(setup), std::move(setup.node_changes),
              [this] { return grants.book().all(); }),
      broker(loop, devices, grants.book()),
      pods(pod_services()),
      publisher(loop, config, state, devices, grants, pod_files),
      runs(loop, state, grants, [this] { publisher.publish_soon(); }),
      calls_(*this),
      control_(loop, state, std::bind_front(&ControlCalls::handle, &calls_)) {}

GrantStore::Observer Agent::grant_observer() {
    return {.added =
                [this](const GrantPtr& grant) {
                    pods.add(grant);
                    publisher.publish_soon();
                },
            .removed =
                [this](const GrantPtr& grant) {
                    pods.remove(grant);
                    broker.release(grant);
                }};
}

Device::Surroundings Agent::device_surroundings(const Setup& setup) {
    return {
        .loop = loop,
        .sysfs = setup.sysfs,
        .device_dir = setup.device_dir,
        .changed = [this] { publisher.publish_soon(); },
        .leases_changed =
            [this](const Device& device, const LeaseReport& before) {
                log_lease_changes(device, before, grants.book());
            },
        .attended = [this](const Lease& lease) { return pods.holders(lease.claim.grants) > 0; }};
}

Doorway::Services Agent::pod_services() {
    return {
        .loop = loop,
        .catch_up = [this] { grants.catch_up(); },
        .serve = [this](const PodRequest& request,
                        Answer answer) { return broker.serve(request, std::move(answer)); },
        .holder_left = [this](const std::vector<GrantPtr>& held) { broker.settle(held); },
        .log_refusal = [this](const GrantPtr& grant,
                              const Error& error) { log_refusal(grant, error, grants.book()); }};
}

Result<> Agent::start() {
    if (auto listening = control_.listen(); !listening) return listening;
    if (auto opened = grants.open(); !opened) return opened;
    auto watch = loop.when_readable(grants.fd(), [this] { grants.catch_up(); });
    if (!watch) return watch.error();
    grant_watch_ = std::move(*watch);
    runs.sweep();
    return devices.start(publisher.read_last());
}

void Agent::stop() {
    control_.stop();
    pods.remove_all();
}

}  // namespace verbshare
