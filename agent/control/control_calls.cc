#include "agent/control/control_calls.h"

#include <sys/resource.h>

#include <algorithm>

#include "agent/agent.h"
#include "agent/reports/status.h"
#include "agent/set_aside.h"

namespace verbshare {
namespace {

using namespace std::chrono_literals;

Result<pb::Reply> reply_for(const Result<>& outcome) {
    if (!outcome) return outcome.error();
    return pb::Reply();
}

int64_t memlock_bytes() {
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    return limit.rlim_cur == RLIM_INFINITY ? -1 : static_cast<int64_t>(limit.rlim_cur);
}

}  // namespace

void ControlCalls::handle(const pb::Request& request, Session& session, const Respond& respond) {
    agent_.grants.catch_up();
    switch (request.call_case()) {
        case pb::Request::kStatus:
            return refresh(session, 700ms, [this, respond] { respond(status()); });
        case pb::Request::kStart:
            return start(request.start(), session, respond);
        case pb::Request::kOwners:
            return respond(reply_for(set_owners(request.owners())));
        case pb::Request::kPlugin: {
            const auto declared = std::make_shared<pb::PluginRequest>(request.plugin());
            plugin_ = declared;
            session.standing = declared;
            return respond(pb::Reply());
        }
        case pb::Request::kPause:
        case pb::Request::kRun:
            return await(
                session, [this] { return agent_.publisher.ready(); }, 10min,
                [this, request, &session, respond] {
                    if (request.has_run()) return run(request.run(), session, respond);
                    pause(request.pause(), session, respond);
                });
        case pb::Request::kEndRun:
            agent_.runs.end(request.end_run().name());
            return refresh(session, 20s, [respond] { respond(pb::Reply()); });
        default:
            break;
    }
    respond(fail(ENOSYS, "agent " VERBSHARE_VERSION " does not know this request")
                .with_fix("use the "
                          "verbsharectl and the plugin of that release"));
}

void ControlCalls::start(const pb::StartRequest& request, Session& session,
                         const Respond& respond) {
    auto units = parse_shares(request.units());
    if (!units) return respond(units.error());
    auto linked = parse_shares(request.linked_units());
    if (!linked) return respond(linked.error());
    auto grants = agent_.grants.book().start(*units, *linked, wall_time());
    if (!grants) return respond(grants.error());
    if (auto listening = agent_.pods.ensure_listening(*grants); !listening)
        return respond(listening.error());
    agent_.publisher.publish_soon();
    session.pending = agent_.broker.prepare(
        *grants, std::chrono::milliseconds(request.timeout_ms()), [respond](const auto& prepared) {
            prepared ? respond(pb::Reply()) : respond(prepared.error());
        });
}

Result<> ControlCalls::set_owners(const pb::OwnersRequest& request) {
    auto finished = agent_.grants.book().set_owners(request);
    if (!finished) return finished.error();
    for (const GrantPtr& grant : *finished) {
        agent_.broker.release(grant);
    }
    agent_.publisher.publish_soon();
    return {};
}

void ControlCalls::pause(const pb::PauseRequest& request, Session& session,
                         const Respond& respond) {
    auto changed = agent_.devices.set_paused(request.device(), request.paused());
    if (!changed) return respond(changed.error());
    const auto done = [this] {
        return std::ranges::all_of(agent_.devices.all(), [](const auto& entry) {
            const Device& device = entry.second;
            const bool lets_go = device.assignment().paused && !device.thread().idle();
            return device.thread().hung() || !(lets_go || device.starting());
        });
    };
    await(session, done, 10min, [this, respond] { respond(status()); });
}

void ControlCalls::run(const pb::RunRequest& request, Session& session, const Respond& respond) {
    agent_.publisher.publish();
    const auto is_kubelets = [](const GrantPtr& grant) { return grant->run.empty(); };
    const bool managed =
        !plugin_.expired() ||
        std::ranges::any_of(agent_.grants.book().in_use(wall_time()), is_kubelets) ||
        std::ranges::any_of(agent_.devices.all(), [&](const auto& entry) {
            return std::ranges::any_of(entry.second.report().leases, [&](const Lease& lease) {
                return std::ranges::any_of(lease.claim.grants, is_kubelets);
            });
        });
    if (managed) {
        return respond(fail(EBUSY,
                            "a kubelet manages this agent's pools, and would not know of a "
                            "run's units")
                           .with_fix("run a pod, or pass another --state-dir"));
    }
    auto grants = agent_.runs.begin(request, agent_.publisher.inventory());
    if (!grants) return respond(grants.error());
    if (auto listening = agent_.pods.ensure_listening(*grants); !listening)
        return respond(listening.error());
    const Path directory = agent_.state.runs() / request.name();
    session.pending =
        agent_.broker.prepare(*grants, 25s, [respond, directory](const auto& prepared) {
            if (!prepared) return respond(prepared.error());
            pb::Reply reply;
            reply.mutable_run()->set_grants_directory(directory);
            respond(reply);
        });
}

void ControlCalls::await(Session& session, const std::function<bool()>& condition,
                         Clock::duration limit, const std::function<void()>& next) {
    constexpr Clock::duration kPoll = 10ms;
    if (limit <= 0ms || condition()) return next();
    session.pending = agent_.loop.after(
        kPoll, [=, this, &session] { await(session, condition, limit - kPoll, next); });
}

void ControlCalls::refresh(Session& session, Clock::duration limit, std::function<void()> next) {
    struct Wait {
        std::function<void()> next;
        size_t devices = 0;
        EventLoop::Subscription timer;

        void finish() {
            if (next) std::exchange(next, nullptr)();
        }
    };
    const auto wait = std::make_shared<Wait>(Wait{std::move(next)});
    for (auto& [address, device] : agent_.devices.all()) {
        const bool at_rest = device.report().leases.empty() && device.thread().idle();
        if (at_rest || device.thread().hung()) continue;
        ++wait->devices;
        device.refresh([weak = std::weak_ptr(wait)] {
            if (const auto waiting = weak.lock(); waiting && --waiting->devices == 0)
                waiting->finish();
        });
    }
    if (wait->devices == 0) return wait->finish();
    wait->timer = agent_.loop.after(limit, [waiting = wait.get()] { waiting->finish(); });
    session.pending = wait;
}

pb::Reply ControlCalls::status() {
    agent_.publisher.publish();
    pb::Reply reply;
    pb::Status& status = *reply.mutable_status();
    status = describe_node(agent_.config, agent_.publisher.accounts(), agent_.grants.book(),
                           agent_.pods);
    status.set_version(VERBSHARE_VERSION);
    status.set_ready(agent_.publisher.ready());
    status.set_exclusive_netns(agent_.devices.exclusive_netns());
    status.set_memlock_bytes(memlock_bytes());
    *status.mutable_opens() = agent_.broker.statistics();
    if (const auto plugin = plugin_.lock()) {
        status.set_plugin_connected(true);
        *status.mutable_registered() = plugin->registered();
    }
    for (const auto& problem : {agent_.devices.driver_problem(), agent_.publisher.problem(),
                                agent_.pod_files.problem(), set_aside_problem(agent_.state)}) {
        if (problem) status.add_problems(*problem);
    }
    return reply;
}

}  // namespace verbshare
