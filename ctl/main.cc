#include <algorithm>

#include "agent/config/spelling.h"
#include "base/host/command_line.h"
#include "ctl/check_config.h"
#include "ctl/commands.h"
#include "ctl/migrate.h"
#include "ctl/run.h"
#include "ctl/terminal.h"
#include "proto/unit.h"

namespace verbshare::ctl {
namespace {

int bad_usage(std::string_view message) {
    complain(message);
    return kExitUsage;
}

// CLI11's own conversion reads 010 as 8.
std::string check_units(const std::string& text) {
    const auto count = config::parse_unit_count(text);
    if (count && count->value_or(UINT32_MAX) <= kMaxUnitsPerDevice) return "";
    return config::shown(text) + " is not a number from 0 to " + std::to_string(kMaxUnitsPerDevice);
}

std::string check_pool(const std::string& text) {
    const auto name = config::parse_pool_name(text, pb::PLACEMENT_PACK);
    return name ? "" : config::shown(text) + " is not a pool's resourceName, such as mlx5";
}

CLI::App* add_run(CLI::App& app, RunOptions& options, std::string& state_dir) {
    CLI::App* run = app.add_subcommand("run", "Run a command with units, without Kubernetes");
    run->add_option("--td", options.td_units, "TD units; 1 if nothing else is asked for")
        ->check(check_units);
    run->add_option("--var", options.var_units, "VAR units")->check(check_units);
    run->add_flag("--bundle", options.bundle, "A bundle: pages on every device of the pool");
    run->add_option("--pool", options.pool, "The pool; by default the first that has room")
        ->check(check_pool);
    run->prefix_command()->fallthrough(false);
    run->add_option("--state-dir", state_dir, "The agent's state directory");
    run->footer(
        "The command follows --, as in: verbsharectl run --td 8 -- ./my-test\n"
        "If no agent runs on the state directory, a private one is started for it.");
    return run;
}

int start_run(const CLI::App& run, const Options& options, RunOptions& run_options) {
    if (run.remaining_size() > 0) {
        return bad_usage("run has no option " + config::shown(run.remaining().front()) +
                         "; if that is the command, put -- before it");
    }
    if (run_options.command.empty()) {
        return bad_usage("run needs a command after --, as in: run --td 8 -- ./my-test");
    }
    if (run.count("--td") + run.count("--var") == 0 && !run_options.bundle)
        run_options.td_units = 1;
    if (run_options.td_units + run_options.var_units == 0 && !run_options.bundle) {
        return bad_usage("run needs at least one unit; raise --td or --var, or add --bundle");
    }
    return run_with_grants(options.state, run_options);
}

int run_program(int argc, char** argv) {
    Options options;
    RunOptions run_options;
    std::string state_dir = kDefaultStateDir;
    std::string device;
    std::string file;

    CLI::App app("Looks at and steers the verbshare agent of this node.", "verbsharectl");
    app.require_subcommand(0, 1)->fallthrough();
    app.add_option("--state-dir", state_dir, "The agent's state directory")
        ->envname("VERBSHARE_STATE_DIR")
        ->capture_default_str();
    const auto add_report = [&](const char* name, const char* description) {
        CLI::App* command = app.add_subcommand(name, description);
        command->add_flag("--json", options.json, "Print JSON");
        return command;
    };
    CLI::App* status = add_report("status", "Show the resources and the leases");
    CLI::App* devices = add_report("devices", "Show every RDMA device, and its pool or why none");
    CLI::App* doctor = add_report("doctor", "Check this node, and give the fix for each failure");
    CLI::App* pause = add_report("pause", "Free the reserved pages, for work on the driver");
    CLI::App* resume = add_report("resume", "Reserve the pages again after a pause");
    CLI::App* check = add_report("check-config", "Print a config with its defaults, or its errors");
    CLI::App* migrate =
        app.add_subcommand("migrate", "Turn the Mellanox shared plugin's config into chart values");
    CLI::App* run = add_run(app, run_options, state_dir);
    CLI::App* probe = app.add_subcommand("ping", "Succeed if the agent answers");
    for (CLI::App* command : {pause, resume}) {
        command->add_option("device", device, "An address or a name; by default all devices")
            ->check([](const std::string& text) { return text.empty() ? "it is empty" : ""; });
    }
    check->add_option("file", file, "The agent's config, or the chart's values; - reads stdin")
        ->required();
    migrate->add_option("file", file, "Its ConfigMap, JSON or NicClusterPolicy; - reads stdin")
        ->required();

    // The command is kept from CLI11, which would split an argument such as [a,b].
    char** const dashes = std::find(argv + 1, argv + argc, std::string_view("--"));
    if (dashes != argv + argc) run_options.command.assign(dashes + 1, argv + argc);
    if (const auto ended = parse_command_line(app, static_cast<int>(dashes - argv), argv)) {
        return *ended;
    }
    options.state = {state_dir};

    if (*run) return start_run(*run, options, run_options);
    if (!run_options.command.empty()) return bad_usage("only run takes a command after --");
    if (*status) return show_status(options);
    if (*devices) return show_devices(options);
    if (*doctor) return run_doctor(options);
    if (*pause || *resume) return set_paused(options, device, pause->parsed());
    if (*check) return print_checked_configs(file, options.json);
    if (*migrate) return print_migration(file);
    if (*probe) return ping(options);
    return bad_usage("name a command, such as status or doctor; --help lists them");
}

}  // namespace
}  // namespace verbshare::ctl

int main(int argc, char** argv) {
    return verbshare::ctl::run_program(argc, argv);
}
