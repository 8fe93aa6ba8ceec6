#include "ctl/run.h"

#include <sys/file.h>

#include <algorithm>
#include <thread>

#include "base/host/exec.h"
#include "ctl/commands.h"
#include "ctl/private_agent.h"
#include "ctl/terminal.h"
#include "wire/protocol.h"

namespace verbshare::ctl {
namespace {

using namespace std::chrono_literals;

constexpr auto kStartTimeout = 120s;
constexpr auto kEndTimeout = 30s;
constexpr size_t kMaxExplanations = 8;

Config private_config(const RunOptions& options) {
    Config config = default_config();
    PoolConfig& pool = config.pools.front();
    if (!options.pool.empty()) pool.name = options.pool;
    pool.selectors.function_types = {"pf", "vf", "sf"};
    pool.thread_domains = options.td_units;
    pool.vars = options.var_units;
    if (options.bundle) pool.bundle = {.name = pool.name, .count = 1};
    return config;
}

// `own` is the agent that was just started, if any: its socket may not be there yet.
Result<pb::Status> wait_until_ready(const StateDir& state, const PrivateAgent* own) {
    const auto deadline = std::chrono::steady_clock::now() + kStartTimeout;
    for (auto pause = 1ms; std::chrono::steady_clock::now() < deadline;
         pause = std::min(pause + 1ms, 50ms)) {
        auto status = fetch_status(state);
        if (status ? status->ready() : own == nullptr) return status;
        if (const auto failure = own != nullptr ? own->failure() : std::nullopt) return *failure;
        std::this_thread::sleep_for(pause);
    }
    return fail(ETIME, "the agent has not finished trying its devices").with_fix("see dmesg");
}

// What may stand between a run and its units, each with its fix.
void explain(const pb::Status& status, const RunOptions& options) {
    Remarks remarks;
    const bool any_pooled = std::ranges::any_of(
        status.devices(), [](const pb::DeviceStatus& device) { return !device.pool().empty(); });
    for (const pb::DeviceStatus& device : status.devices()) {
        const bool in_pool =
            options.pool.empty() ? !device.pool().empty() : device.pool() == options.pool;
        if (any_pooled ? !in_pool : !device.mlx5()) continue;
        if (device.has_fault()) remarks.add(device.address(), device.fault().message());
        for (const pb::Problem& note : device.notes()) {
            remarks.add(device.address(), note);
        }
    }
    std::vector<pb::Problem> reasons = remarks.problems();
    reasons.insert(reasons.begin(), status.problems().begin(), status.problems().end());
    reasons.resize(std::min(reasons.size(), kMaxExplanations));
    for (const pb::Problem& reason : reasons) {
        complain(sentence_of(reason));
    }
}

// The agent takes the end of this lock as the end of the run, so a killed run leaves nothing.
Result<Fd> make_run_directory(const Path& directory) {
    if (auto made = make_directory(directory, 0755); !made) return made.error();
    auto lock = open_file(directory.c_str(), O_RDONLY | O_DIRECTORY);
    if (lock && TEMP_FAILURE_RETRY(flock(lock->get(), LOCK_SH)) != 0) {
        return fail_errno("cannot lock ", directory);
    }
    return lock;
}

Result<pb::Reply> begin_run(const StateDir& state, const std::string& name,
                            const RunOptions& options) {
    pb::Request request;
    request.mutable_run()->set_name(name);
    request.mutable_run()->set_pool(options.pool);
    request.mutable_run()->set_td_units(options.td_units);
    request.mutable_run()->set_var_units(options.var_units);
    request.mutable_run()->set_bundles(options.bundle ? 1 : 0);
    return call_agent(state, request, kStartTimeout);
}

// So that the next run finds the units free. An agent that is away finds the lock gone instead.
void end_run(const StateDir& state, const std::string& name) {
    pb::Request request;
    request.mutable_end_run()->set_name(name);
    const auto reply = call_agent(state, request, kEndTimeout);
    if (!reply && reply.code() != ECONNREFUSED) complain(reply.error());
}

std::nullopt_t give_up(const Error& error) {
    complain(error);
    return std::nullopt;
}

// The command's wait status, or nullopt if it was not started and the user has been told why.
std::optional<int> run_on(const StateDir& state, const RunOptions& options,
                          const PrivateAgent* own) {
    const auto status = wait_until_ready(state, own);
    if (!status) return give_up(status.error());
    const bool any_mlx5 = std::ranges::any_of(status->devices(), &pb::DeviceStatus::mlx5);
    if (!any_mlx5 && !status->problems().empty()) {
        explain(*status, options);
        return std::nullopt;
    }

    const std::string name = random_name();
    const auto lock = make_run_directory(state.runs() / name);
    if (!lock) return give_up(lock.error());
    const auto reply = begin_run(state, name, options);
    if (!reply) {
        remove_tree(state.runs() / name);
        complain(reply.error());
        if (!status->plugin_connected()) explain(*status, options);
        return std::nullopt;
    }

    setenv(wire::kGrantsVariable, reply->run().grants_directory().c_str(), 1);
    Child child;
    const auto started = child.start([&] { exec_command(options.command); });
    const Result<int> ended = started ? Result<int>(child.wait()) : started.error();
    if (own == nullptr) end_run(state, name);
    if (!ended) return give_up(ended.error());
    return *ended;
}

std::optional<int> run_on_any_agent(const StateDir& state, const RunOptions& options) {
    if (ControlClient::connect(state).code() != ECONNREFUSED)
        return run_on(state, options, nullptr);
    const auto own = PrivateAgent::start(private_config(options));
    if (!own) return give_up(own.error());
    return run_on((*own)->state(), options, own->get());
}

}  // namespace

int run_with_grants(const StateDir& state, const RunOptions& options) {
    const std::optional<int> wait_status = run_on_any_agent(state, options);
    return wait_status ? end_like(*wait_status) : 1;
}

}  // namespace verbshare::ctl
