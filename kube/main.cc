#include <sys/file.h>

#include <csignal>
#include <thread>

#include "base/fd.h"
#include "base/host/command_line.h"
#include "base/host/file_id.h"
#include "kube/dra/kubelet_server.h"
#include "kube/events/reporter.h"
#include "proto/control_channel.h"

namespace verbshare::kube {
namespace {

using namespace std::chrono_literals;

constexpr auto kPollPeriod = 1s;
constexpr auto kAgentTimeout = 3s;
constexpr auto kCheckAgainAfter = 30s;
constexpr timespec kSocketCheckPeriod{.tv_sec = 1};

struct Options {
    StateDir state{kDefaultStateDir};
    ApiClient::Options api;
    Reporter::Options reporter;
    bool dra = false;
    Path plugin_registry = "/var/lib/kubelet/plugins_registry";
    Path cdi_dir = "/var/run/cdi";
    std::optional<bool> runtime_has_cdi;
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
    app.add_flag("--dra", options.dra, "Be the DRA driver of the pools with api: dra");
    app.add_option("--plugin-registry-dir", options.plugin_registry,
                   "Where the kubelet looks for DRA drivers")
        ->type_name("DIR")
        ->default_str(options.plugin_registry);
    app.add_option("--cdi-dir", options.cdi_dir, "Where the container runtime looks for CDI specs")
        ->type_name("DIR")
        ->default_str(options.cdi_dir);
    app.add_option_function<std::string>(
           "--runtime-has-cdi",
           [&options](const std::string& word) {
               if (word != "auto") options.runtime_has_cdi = word == "yes";
           },
           "With auto, containerd 2 and CRI-O are taken to have it")
        ->default_str("auto")
        ->check(CLI::IsMember({"auto", "yes", "no"}));
}

Result<pb::Status> ask_agent(const StateDir& state) {
    pb::Request request;
    request.mutable_status();
    auto reply = call_agent(state, request, kAgentTimeout);
    if (!reply) return reply.error();
    return std::move(*reply->mutable_status());
}

// During an upgrade a node has two of these programs, and only the one with this lock writes to
// the API server. It is on the directory itself, which can then be mounted read-only.
Result<Fd> await_turn(const StateDir& state) {
    auto directory = open_file(state.root.c_str(), O_RDONLY | O_DIRECTORY);
    if (!directory) return directory.error().with_fix("pass the agent's --state-dir, as its user");
    if (flock(directory->get(), LOCK_EX | LOCK_NB) == 0) return directory;
    log::info("waiting for this node's other verbshare-kube to end");
    if (flock(directory->get(), LOCK_EX) != 0) return fail_errno("cannot lock ", state.root);
    return directory;
}

[[noreturn]] void give_up(const Error& error) {
    log::error("verbshare-kube failed", {{"reason", error.message.view()}});
    std::_Exit(kExitFailure);
}

// Writes the Events, the condition and, on a thread of its own, the slices. No fault of the API
// server or of the agent ends this: that would make the whole pod unready.
Error speak_for_node(const Options& options, Api& api, const KubeletServer& kubelet) {
    const auto directory = await_turn(options.state);
    if (!directory) return directory.error();
    log::info("reporting", {{"node", options.reporter.node}, {"version", VERBSHARE_VERSION}});
    if (options.dra) {
        std::thread([&] {
            // Not before now, since the agent's grace runs from when it is made.
            Publisher publisher(api,
                                {options.reporter.node, options.state, options.runtime_has_cdi},
                                [&kubelet] { return kubelet.registration(); });
            while (true)
                publisher.pass();
        }).detach();
    }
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

// Each kubelet that takes the driver may be one that has forgotten some claims.
[[noreturn]] void end_forgotten_claims(Claims& claims, const KubeletServer& kubelet) {
    for (uint64_t checked = 0;; std::this_thread::sleep_for(kPollPeriod)) {
        const uint64_t count = kubelet.registration().count;
        if (count == checked) continue;
        if (const Result<> ended = claims.end_forgotten([] { return true; }); !ended) {
            log::warn("cannot check the claims", {{"reason", ended.error().message.view()}});
            std::this_thread::sleep_for(kCheckAgainAfter);
        } else {
            checked = count;
        }
    }
}

[[noreturn]] void run(const Options& options) {
    sigset_t endings{};
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGINT);
    pthread_sigmask(SIG_BLOCK, &endings, nullptr);

    ApiClient api(options.api);
    Claims claims(api, options.reporter.node, options.state, options.cdi_dir);
    KubeletServer kubelet(claims);
    if (options.dra) {
        if (access((options.cdi_dir / ".").c_str(), W_OK) != 0) {
            give_up(fail_errno("cannot write in ", options.cdi_dir)
                        .with_fix("pass the runtime's CDI directory as --cdi-dir"));
        }
        if (auto started = kubelet.start(options.plugin_registry); !started)
            give_up(started.error());
        std::thread([&] { end_forgotten_claims(claims, kubelet); }).detach();
    }
    std::thread([&] { give_up(speak_for_node(options, api, kubelet)); }).detach();

    while (sigtimedwait(&endings, nullptr, &kSocketCheckPeriod) < 0) {
        if (auto there = options.dra ? kubelet.check_socket() : Result<>(); !there)
            give_up(there.error());
    }
    if (options.dra) kubelet.stop();
    // Nothing needs saving.
    std::_Exit(0);
}

}  // namespace
}  // namespace verbshare::kube

int main(int argc, char** argv) {
    using namespace verbshare;
    kube::Options options;
    log::Options log_options;
    CLI::App app(
        "Reports the agent's faults to Kubernetes, evicts pods that over-use, and serves DRA "
        "claims.",
        "verbshare-kube");
    kube::add_options(app, options);
    add_log_options(app, log_options);
    if (const auto status = parse_command_line(app, argc, argv)) return *status;
    log::configure(log_options);

    signal(SIGPIPE, SIG_IGN);
    kube::run(options);
}
