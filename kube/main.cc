#include <sys/file.h>

#include <csignal>
#include <thread>

#include "base/fd.h"
#include "base/host/command_line.h"
#include "base/host/file_id.h"
#include "kube/reporter.h"
#include "proto/control_channel.h"

namespace verbshare::kube {
namespace {

using namespace std::chrono_literals;

constexpr auto kPollPeriod = 1s;
constexpr auto kAgentTimeout = 3s;

struct Options {
    StateDir state{kDefaultStateDir};
    ApiClient::Options api;
    Reporter::Options reporter;
};

void add_options(CLI::App& app, Options& options) {
    app.add_option("--node-name", options.reporter.node, "This node's name in Kubernetes")
        ->type_name("NAME")
        ->required()
        ->check([](const std::string& text) {
            return is_object_name(text) ? "" : "no Node has such a name; pass spec.nodeName";
        });
    app.add_option("--api-host", options.api.host, "In a pod, $KUBERNETES_SERVICE_HOST")
        ->type_name("HOST")
        ->required()
        ->check([](const std::string& text) {
            const auto fits = [](unsigned char c) { return isalnum(c) || strchr(".:-", c); };
            return !text.empty() && std::ranges::all_of(text, fits)
                       ? ""
                       : "it must be the API server's name or IP address, and not a URL";
        });
    app.add_option("--api-port", options.api.port, "In a pod, $KUBERNETES_SERVICE_PORT")
        ->type_name("PORT")
        ->capture_default_str()
        ->check(CLI::Range(1, 65535));
    app.add_option("--service-account-dir", options.api.service_account,
                   "Where token and ca.crt are")
        ->type_name("DIR")
        ->default_str(options.api.service_account);
    app.add_option("--state-dir", options.state.root, "The agent's state directory")
        ->type_name("DIR")
        ->default_str(options.state.root);
    app.add_option_function<int>(
           "--evict-after",
           [&options](int seconds) { options.reporter.evict_after = seconds * 1s; },
           "How long over-use may last in a pool with overUse: evict")
        ->type_name("SECONDS")
        ->default_str(std::to_string(options.reporter.evict_after.count()))
        ->check(CLI::Range(0, 86400));
}

Result<pb::Status> ask_agent(const StateDir& state) {
    pb::Request request;
    request.mutable_status();
    auto reply = call_agent(state, request, kAgentTimeout);
    if (!reply) return reply.error();
    return std::move(*reply->mutable_status());
}

// During an upgrade a node has two of these programs, and only the one with this lock speaks. It is
// on the directory itself, which can then be mounted read-only.
Result<Fd> await_turn(const StateDir& state) {
    auto directory = open_file(state.root.c_str(), O_RDONLY | O_DIRECTORY);
    if (!directory) return directory.error().with_fix("pass the agent's --state-dir, as its user");
    if (flock(directory->get(), LOCK_EX | LOCK_NB) == 0) return directory;
    log::info("waiting for this node's other verbshare-kube to end");
    if (flock(directory->get(), LOCK_EX) != 0) return fail_errno("cannot lock ", state.root);
    return directory;
}

// No fault of the API server or of the agent ends this: that would make the whole pod unready.
Error run(const Options& options) {
    const auto directory = await_turn(options.state);
    if (!directory) return directory.error();
    log::info("reporting", {{"node", options.reporter.node}, {"version", VERBSHARE_VERSION}});
    ApiClient api(options.api);
    Reporter reporter(api, options.reporter);
    while (is_same_file(*directory, options.state.root)) {
        const auto status = ask_agent(options.state);
        const Now now{Clock::now(), time(nullptr)};
        if (!reporter.step(troubles_of(status, now.unix_seconds), now))
            std::this_thread::sleep_for(kPollPeriod);
    }
    return fail(ESTALE, options.state.root, " was removed or replaced")
        .with_fix("start verbshare-kube again, as the kubelet does");
}

}  // namespace
}  // namespace verbshare::kube

int main(int argc, char** argv) {
    using namespace verbshare;
    kube::Options options;
    log::Options log_options;
    CLI::App app("Reports the agent's faults to Kubernetes, and evicts pods that over-use.",
                 "verbshare-kube");
    kube::add_options(app, options);
    add_log_options(app, log_options);
    if (const auto status = parse_command_line(app, argc, argv)) return *status;
    log::configure(log_options);

    signal(SIGPIPE, SIG_IGN);
    // Nothing needs saving, and a container's first process ignores a signal with no handler.
    for (const int number : {SIGTERM, SIGINT}) {
        signal(number, [](int) { std::_Exit(0); });
    }
    const Error error = kube::run(options);
    log::error("verbshare-kube failed", {{"reason", error.message.view()}});
    return kExitFailure;
}
