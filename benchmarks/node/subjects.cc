#include "benchmarks/node/subjects.h"

#include <thread>

#include "proto/control_channel.h"
#include "tests/support/checks.h"

namespace verbshare::bench {
namespace {

using namespace std::chrono_literals;
using namespace test;

constexpr int kVarUnits = 8;

// A shell waits for the word to exec, so that the fork of this large program is not timed.
Clock::time_point exec(std::unique_ptr<Process>& process, const Command& command,
                       const Environment& environment = {}) {
    Command gated{"sh", "-c", R"(echo waiting; read -r go; exec "$@")", "sh"};
    gated.insert(gated.end(), command.begin(), command.end());
    process = std::make_unique<Process>(gated, environment);
    if (!process->says("waiting")) throw std::runtime_error(process->output());
    const auto began = Clock::now();
    process->send("\n");
    return began;
}

// Unlike eventually(), it looks often enough for the wait to be timed.
void await(const std::string& what, const std::function<bool()>& condition) {
    for (const auto deadline = Clock::now() + 60s; !condition();) {
        if (Clock::now() > deadline) throw std::runtime_error("gave up waiting for " + what);
        std::this_thread::sleep_for(1ms);
    }
}

}  // namespace

Clock::time_point Subject::exec_plugin(const Command& command) {
    plugin_.reset();
    const int before = kubelet.advertised(kTd).registrations;
    const auto began = exec(plugin_, command);
    must(
        kubelet.await(kTd, [before](const Advertised& now) { return now.registrations > before; }));
    return began;
}

Clock::time_point Floor::start_plugin() {
    return exec_plugin(
        {test_program("null-plugin"), kubelet.device_plugin_dir(), kTd, std::to_string(units_)});
}

Daemons::Daemons(int nics, int units)
    : simulator_({"--devices", std::to_string(nics), "--uars", "4096"}) {
    directory.write(
        "config.yaml",
        "pools: [{resourceName: mlx5, placement: spread, vars: " + std::to_string(kVarUnits) +
            ", threadDomains: " + std::to_string(units / nics - kVarUnits) + "}]");
    start_agent();
    int offered = 0;
    const pb::Status now = must(status());
    for (const pb::UnitStatus& resource : now.units()) {
        offered += static_cast<int>(resource.free());
    }
    if (offered != units) throw std::runtime_error("too few units:\n" + agent_->output());
}

Clock::time_point Daemons::start_plugin() {
    const auto began = exec_plugin(plugin_command(state_, kubelet));
    must(kubelet.await(kVar));
    metrics_.emplace(*plugin_);
    return began;
}

Clock::time_point Daemons::start_agent() {
    agent_.reset();
    const auto began = exec(agent_,
                            {program("verbshare-agent"), "--state-dir", state_.root, "--config",
                             directory / "config.yaml"},
                            simulator_.environment());
    await("the agent",
          [this] { return agent_->output().find("agent ready") != std::string::npos; });
    await("every holder to hand its lease back",
          [this] { return holders_.empty() || open_leases() == holders_.size(); });
    return began;
}

Container Daemons::admit() {
    const std::string name = "pod-" + std::to_string(admitted_++);
    return must(pods.admit({name, {{.limits = {{kTd, 2}}}}})).containers[0];
}

Environment Daemons::inside(const Container& container) const {
    Environment environment = enter(container, directory / random_name());
    environment.merge(simulator_.environment());
    return environment;
}

double Daemons::hold(const Container& container) {
    Process& holder = *holders_.emplace_back(
        std::make_unique<Process>(Command{test_program("lease-holder")}, inside(container)));
    if (!holder.says("to open")) throw std::runtime_error(holder.output());
    return std::stod(holder.output());
}

void Daemons::release_last() {
    holders_.pop_back();
    pods.remove("pod-" + std::to_string(--admitted_));
    await("the drain", [this] {
        const pb::Status now = must(status());
        const auto is_ours = [](const pb::LeaseStatus& lease) { return lease.page_quota() == 2; };
        return std::cmp_equal(std::ranges::count_if(now.leases(), is_ours), admitted_);
    });
}

void Daemons::fill(size_t count) {
    while (admitted_ < count) {
        const Container container = admit();
        must(pods.start(container));
        hold(container);
    }
}

void Daemons::scrape() const {
    const std::string page = metrics_->get("/metrics").body;
    if (page.find("\nverbshare_agent_connected 1") == std::string::npos) {
        throw std::runtime_error("a scrape did not reach the agent");
    }
}

size_t Daemons::open_leases() const {
    const pb::Status now = must(status());
    return std::ranges::count_if(now.leases(), [](const pb::LeaseStatus& lease) {
        return lease.state() == "open" && lease.findings().empty();
    });
}

Result<pb::Status> Daemons::status() const {
    pb::Request request;
    request.mutable_status();
    const auto reply = call_agent(state_, request, 60s);
    if (!reply) return reply.error();
    return reply->status();
}

}  // namespace verbshare::bench
