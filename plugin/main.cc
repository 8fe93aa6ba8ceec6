#include <csignal>

#include "base/host/command_line.h"
#include "plugin/plugin.h"

namespace verbshare::plugin {
namespace {

void add_options(CLI::App& app, Plugin::Options& options) {
    const auto add_path = [&app](const char* name, Path& path, const char* help) {
        // The kubelet is given paths, and has another working directory.
        const auto set = [&path](const std::string& text) {
            path = std::filesystem::absolute(text).lexically_normal();
        };
        return app.add_option_function<std::string>(name, set, help)
            ->default_str(path)
            ->check([](const std::string& text) { return text.empty() ? "it is empty" : ""; });
    };
    add_path("--state-dir", options.state.root, "The agent's state directory, by its host path")
        ->type_name("DIR");
    add_path("--device-plugin-dir", options.device_plugin_dir, "Where kubelet.sock is")
        ->type_name("DIR");
    add_path("--pod-resources-socket", options.pod_resources_socket, "The source of pod names")
        ->type_name("PATH");
    app.add_option("--metrics-address", options.metrics_address,
                   "Where to serve /metrics, /healthz and /readyz; :PORT is every address")
        ->type_name("HOST:PORT")
        ->capture_default_str()
        ->check([](const std::string& text) {
            const auto address = parse_address(text);
            return address ? std::string() : address.error().message.c_str();
        });
    app.add_option("--agent-grace", options.agent_grace_seconds,
                   "How long the agent may be away before every unit is Unhealthy")
        ->type_name("SECONDS")
        ->capture_default_str()
        ->check(CLI::Range(1, 86400));
}

// Runs no destructors, since other threads are still running and nothing is left to save.
[[noreturn]] void exit_with(const Result<>& outcome) {
    if (!outcome) log::error("plugin failed", {{"reason", outcome.error().message.view()}});
    if (outcome) log::info("plugin stopped");
    std::_Exit(outcome ? 0 : kExitFailure);
}

}  // namespace
}  // namespace verbshare::plugin

int main(int argc, char** argv) {
    using namespace verbshare;
    plugin::Plugin::Options options;
    log::Options log_options;
    CLI::App app("Offers the agent's thread domains and VAR pages to the kubelet.",
                 "verbshare-plugin");
    plugin::add_options(app, options);
    options.take_over.add_to(app, argc, argv);
    add_log_options(app, log_options);
    if (const auto status = parse_command_line(app, argc, argv)) return *status;
    log::configure(log_options);

    signal(SIGPIPE, SIG_IGN);
    auto loop = EventLoop::create();
    if (!loop) plugin::exit_with(loop.error());
    if (auto handled = (*loop)->stop_on_signals(); !handled) plugin::exit_with(handled);
    plugin::Plugin plugin(**loop, options);
    plugin::exit_with(plugin.run());
}
