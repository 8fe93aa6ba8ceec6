#include "base/host/command_line.h"

namespace verbshare {

void add_log_options(CLI::App& app, log::Options& options) {
    app.add_option("--log-level", options.level, "The least important events to log")
        ->check(CLI::IsMember({"debug", "info", "warn", "error"}))
        ->capture_default_str();
    app.add_option("--log-format", options.format, "How to write each line")
        ->check(CLI::IsMember({"text", "json"}))
        ->capture_default_str();
}

std::optional<int> parse_command_line(CLI::App& app, int argc, char** argv) {
    app.set_version_flag("--version", app.get_name() + " " VERBSHARE_VERSION);
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? 0 : kExitUsage;
    }
    return std::nullopt;
}

}  // namespace verbshare
