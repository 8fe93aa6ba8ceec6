#include "agent/server/control_calls.h"

#include <sys/resource.h>

#include <algorithm>

#include "agent/agent.h"
#include "agent/state/set_aside.h"
#include "proto/problem.h"

namespace verbshare {
namespace {

using namespace std::chrono_literals;

int64_t memlock_bytes() {
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    return limit.rlim_cur == RLIM_INFINITY ? -1 : static_cast<int64_t>(limit.rlim_cur);
}

Error of_another_release() {
    return fail(ENOSYS, "agent " VERBSHARE_VERSION " does not know this request")
        .with_fix("use the verbsharectl and the plugin of that release");
}

}  // namespace

void ControlCalls::handle(const pb::Request& request, Session& session, const Respond& respond) {
    const auto once_ready = [&](std::function<void()> call) {
        session.pending =
            the_.reconciler.when([this] { return the_.reconciler.ready(); }, std::move(call));
    };
    switch (request.call_case()) {
        case pb::Request::kStatus:
            return respond(status());
        case pb::Request::kInventory:
            return send_inventory(request.inventory(), session, respond);
        case pb::Request::kStart:
            return start(request.start(), session, respond);
        case pb::Request::kUse:
            the_.reconciler.catch_up();
            the_.leases.settle(the_.grants.note_use(request.use()));
            return respond(pb::Reply());
        case pb::Request::kPlugin:
            session.declared = std::make_shared<pb::PluginRequest>(request.plugin());
            plugin_ = session.declared;
            return respond(pb::Reply());
        case pb::Request::kDriver:
            session.declared = std::make_shared<pb::PluginRequest>(request.driver());
            driver_ = session.declared;
            return respond(pb::Reply());
        case pb::Request::kPause:
            return once_ready([=, this, &session] { pause(request.pause(), session, respond); });
        case pb::Request::kRun:
            return once_ready([=, this, &session] { begin_run(request.run(), session, respond); });
        case pb::Request::kEndRun:
            return end_run(request.end_run().name(), session, respond, pb::Reply());
        default:
            return respond(of_another_release());
    }
}

pb::Reply ControlCalls::status() const {
    pb::Reply reply;
    pb::Status& status = *reply.mutable_status();
    const auto accounts = the_.accounts();
    status = describe_node(the_.config, accounts);
    add_notices(status, accounts, the_.grants.all());
    status.set_version(VERBSHARE_VERSION);
    status.set_ready(the_.reconciler.ready());
    status.set_exclusive_netns(the_.devices.exclusive_netns());
    status.set_memlock_bytes(memlock_bytes());
    the_.memlock_hook.describe(status, the_.grants.all());
    const auto selinux = read_file(the_.surroundings.sysfs / "fs/selinux/enforce", 16);
    status.set_selinux_enforcing(selinux && selinux->starts_with('1'));
    *status.mutable_opens() = the_.leases.statistics();
    if (const auto plugin = plugin_.lock()) {
        status.set_plugin_connected(true);
        *status.mutable_registered() = plugin->registered();
        if (plugin->has_broken() && !the_.reconciler.broken())
            *status.add_problems() = plugin->broken();
    }
    if (const auto driver = driver_.lock()) {
        status.set_driver_connected(true);
        status.mutable_registered()->MergeFrom(driver->registered());
        if (driver->has_broken()) *status.mutable_driver_problem() = driver->broken();
    } else if (std::ranges::any_of(the_.grants.in_use(), &Grant::claimed)) {
        *status.mutable_driver_problem() =
            problem_of(fail(ECONNREFUSED, "claims hold units, and no DRA driver runs to end them")
                           .with_fix("set dra.enabled, and see the log of the container kube"));
    }
    for (const auto& problem : {the_.devices.why_no_device(), the_.reconciler.broken(),
                                the_.pod_files.problem(), set_aside_problem(the_.state)}) {
        if (problem) *status.add_problems() = problem_of(*problem);
    }
    return reply;
}

void ControlCalls::send_inventory(const pb::InventoryRequest& request, Session& session,
                                  const Respond& respond) {
    const uint64_t known = request.wait() ? session.inventory_version : 0;
    session.pending =
        the_.reconciler.when([this, known] { return the_.reconciler.inventory_version() > known; },
                             [this, &session, respond] {
                                 session.inventory_version = the_.reconciler.inventory_version();
                                 pb::Reply reply;
                                 *reply.mutable_inventory() = the_.reconciler.inventory();
                                 respond(reply);
                             });
}

void ControlCalls::start(const pb::StartRequest& request, Session& session,
                         const Respond& respond) {
    if (request.grants().empty()) return respond(of_another_release());
    the_.reconciler.catch_up();
    Grants grants;
    for (const std::string& name : request.grants()) {
        if (!the_.grants.find(name)) the_.reconciler.check_directory();
        const GrantPtr grant = grants.emplace_back(the_.grants.find(name));
        if (!grant) {
            return respond(
                fail(ENOENT, "the container's grant was lost, or its units went to a later pod")
                    .with_fix("recreate the pod"));
        }
        GrantStore::note_start(*grant);
    }
    if (auto mended = the_.reconciler.mend(grants); !mended) return respond(mended.error());
    session.pending = the_.leases.prepare(
        grants, std::chrono::milliseconds(request.timeout_ms()), [respond](const auto& prepared) {
            prepared ? respond(pb::Reply()) : respond(prepared.error());
        });
}

void ControlCalls::pause(const pb::PauseRequest& request, Session& session,
                         const Respond& respond) {
    if (auto changed = the_.devices.set_paused(request.device(), request.paused()); !changed)
        return respond(changed.error());
    the_.reconciler.run();
    const auto done = [this] {
        return std::ranges::all_of(the_.devices.all(), [](const auto& entry) {
            const Device& device = entry.second;
            const bool lets_go = device.assignment().paused && !device.worker().idle();
            return device.worker().hung() || !(lets_go || device.starting());
        });
    };
    session.pending = the_.reconciler.when(done, [this, respond] { respond(status()); });
}

void ControlCalls::begin_run(const pb::RunRequest& request, Session& session,
                             const Respond& respond) {
    the_.reconciler.catch_up();
    the_.reconciler.run();
    if (!the_.reconciler.outcome()) return respond(the_.reconciler.outcome().error());
    if (is_managed_by_kubelet()) {
        return respond(
            fail(EBUSY, "a kubelet manages this agent's pools, and would not know of a run's units")
                .with_fix("run a pod, or pass another --state-dir"));
    }
    const std::string& name = request.name();
    const auto grants = the_.runs.begin(request, the_.reconciler.inventory());
    const Result<> made = grants ? the_.reconciler.mend(*grants) : grants.error();
    if (!made)
        return grants ? end_run(name, session, respond, made.error()) : respond(made.error());
    session.pending = the_.leases.prepare(*grants, 25s, [=, this, &session](const auto& prepared) {
        if (!prepared) return end_run(name, session, respond, prepared.error());
        pb::Reply reply;
        reply.mutable_run()->set_grants_directory(the_.state.runs() / name);
        respond(reply);
    });
}

// The reply waits for the drain, so that the next run finds the units free.
void ControlCalls::end_run(const std::string& name, Session& session, const Respond& respond,
                           const Result<pb::Reply>& reply) {
    session.pending = the_.leases.drain(the_.runs.end(name), 20s, [=, this](const auto&) {
        the_.reconciler.run();
        respond(reply);
    });
}

bool ControlCalls::is_managed_by_kubelet() const {
    const auto any_is_of_a_pod = [](const Grants& grants) {
        return std::ranges::any_of(grants,
                                   [](const GrantPtr& grant) { return grant->run.empty(); });
    };
    return !plugin_.expired() || !driver_.expired() ||
           std::ranges::any_of(the_.accounts(), [&](const Account& account) {
               return any_is_of_a_pod(account.in_use.grants);
           });
}

}  // namespace verbshare
