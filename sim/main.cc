#include <sys/stat.h>

#include <sstream>

#include "base/host/command_line.h"
#include "base/host/printable.h"
#include "sim/control.h"
#include "sim/daemon/command.h"
#include "sim/daemon/daemon.h"

namespace verbshare::sim {
namespace {

struct MachineOptions {
    uint32_t devices = 1;
    Traits traits;
    std::string topology;
};

struct ControlOptions {
    std::string directory;
    std::string device;
    std::string what;
    std::string name;
    std::string uverbs;
    std::string port;
    std::string nth = "1";
    std::string error = "ENOMEM";
    bool json = false;
};

struct Machine {
    std::vector<DeviceSpec> devices;
    bool exclusive_netns;
};

int complain(std::string_view message, int status) {
    std::cerr << "verbshare-sim: " << printable(std::string(message)) << '\n';
    return status;
}

void add_machine_options(CLI::App& app, MachineOptions& options) {
    Traits& traits = options.traits;
    auto* devices = app.add_option("--devices", options.devices, "How many InfiniBand NICs")
                        ->check(CLI::Range(0U, kMaxDevices))
                        ->capture_default_str();
    app.add_option("--uars", traits.uars,
                   "4 KiB pages in each device's BAR, a power of two; 3 and the VARs are not UARs")
        ->capture_default_str();
    app.add_option("--vars", traits.vars, "VAR pages of each device: 0 or a power of two")
        ->capture_default_str();
    app.add_option("--pds", traits.pds, "Protection domains of each device")
        ->check(CLI::Range(4, 65536))
        ->capture_default_str();
    app.add_flag_callback(
        "--no-blueflame", [&traits] { traits.blueflame = false; }, "Devices without BlueFlame");
    app.add_flag("--var-query", traits.var_query, "Offer MLX5_IB_METHOD_VAR_OBJ_QUERY");
    app.add_option("--topology", options.topology,
                   "A YAML file of devices, for which the options above are the defaults")
        ->excludes(devices);
}

void add_control_commands(CLI::App& app, ControlOptions& options) {
    // With envname(), the subcommands that were not chosen would overwrite a given --dir.
    if (const char* inherited = getenv(kDirectoryVariable)) options.directory = inherited;
    const auto add = [&](const char* name, const char* description) {
        CLI::App* command = app.add_subcommand(name, description);
        command
            ->add_option("--dir", options.directory,
                         "The simulator's directory, if not $VERBSHARE_SIM_DIR")
            ->required(options.directory.empty());
        command->add_option("DEVICE", options.device, "A name or a bus address")->required();
        return command;
    };
    CLI::App* fault = add("fault", "Make something happen to a device");
    fault->add_option("FAULT", options.what)
        ->check(
            CLI::IsMember({"port-down", "port-up", "fatal", "unbind", "bind", "hang", "unhang"}))
        ->required();
    fault->add_option("--name", options.name, "After bind or fatal, the device's new name");
    fault->add_option("--uverbs", options.uverbs, "After bind or fatal, its new uverbs number");
    fault->add_option("--port", options.port,
                      "For port-down and port-up, which port; by default 1");

    CLI::App* fail = add("fail", "Fail one coming system call on a device");
    fail->add_option("KIND", options.what, "A kind that `calls` lists, or any")->required();
    fail->add_option("--nth", options.nth, "Which one, from now")->capture_default_str();
    fail->add_option("--errno", options.error, "Its error")->capture_default_str();

    for (CLI::App* report : {add("cancel", "Forget a failure that has not happened yet"),
                             add("books", "Count a device's live objects"),
                             add("commands", "Count the firmware commands that a device has had"),
                             add("calls", "Count the system calls that a device has had")}) {
        report->add_flag("--json", options.json, "Write JSON");
    }
}

std::string counts_as_json(const std::string& text) {
    std::istringstream lines(text);
    std::string json;
    for (std::string name, count, rest; lines >> name >> count; std::getline(lines, rest)) {
        json.append(json.empty() ? "" : ",").append(json_string(name)).append(":").append(count);
    }
    return "{" + json + "}\n";
}

int run_control(const std::string& verb, const ControlOptions& options) {
    std::vector<std::string> words{verb, options.device};
    if (verb == "fault")
        words.insert(words.end(), {options.what, options.name, options.uverbs, options.port});
    if (verb == "fail") words.insert(words.end(), {options.what, options.nth, options.error});
    const auto answer = control(options.directory, words);
    if (!answer) {
        return complain(answer.error().message.view(),
                        answer.code() == EINVAL ? kExitUsage : kExitFailure);
    }
    std::cout << (options.json ? counts_as_json(*answer) : *answer);
    return 0;
}

Result<Machine> plan_machine(const MachineOptions& options) {
    Result<Topology> topology = Topology{.cards = {{options.devices, options.traits}}};
    if (!options.topology.empty()) {
        topology = read_topology(options.topology, options.traits);
    } else if (auto checked = check_sizes(options.traits); !checked) {
        return checked.error();
    }
    if (!topology) return topology.error();
    auto devices = lay_out(*topology);
    if (!devices) return devices.error();
    return Machine{std::move(*devices), topology->exclusive_netns};
}

void serve(const Machine& machine, const Path& root) {
    prepare_process();
    const auto loop = expect(EventLoop::create());
    expect(loop->stop_on_signals());
    const Daemon daemon(*loop, expect(Directory::claim(root)), machine.devices,
                        machine.exclusive_netns);
    log::configure({});
    log::info("simulator ready", {{"dir", daemon.directory().root().native()},
                                  {"devices", std::to_string(machine.devices.size())}});
    loop->run();
}

// Returns the command's wait status.
int serve_command(const Machine& machine, const std::vector<std::string>& command) {
    Child child;
    const Inherited inherited = prepare_process();
    const char* parent = getenv("TMPDIR");
    std::string root =
        Path(parent != nullptr && *parent != '\0' ? parent : "/tmp") / "verbshare-sim.XXXXXX";
    if (mkdtemp(root.data()) == nullptr) expect(Result<>(fail_errno("cannot make ", root)));
    const std::unique_ptr<const char, void (*)(const char*)> removed_at_end(
        root.c_str(), [](const char* path) { remove_tree(path); });
    chmod(root.c_str(), 0755);
    const auto loop = expect(EventLoop::create());
    const Daemon daemon(*loop, expect(Directory::claim(root)), machine.devices,
                        machine.exclusive_netns);
    return expect(run_command(child, *loop, daemon.directory(), command, inherited));
}

int run(int argc, char** argv) {
    CLI::App app("Simulated mlx5 NICs below the real libibverbs, for tests and trials.",
                 "verbshare-sim");
    app.footer("To run a command with the NICs: verbshare-sim [OPTIONS] -- COMMAND [ARG...]");
    app.require_subcommand(0, 1);
    app.failure_message([](const CLI::App*, const CLI::Error& error) {
        const bool stray = dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr;
        return "verbshare-sim: " + std::string(error.what()) +
               (stray ? "; a command goes after --" : "") + "; see --help\n";
    });
    MachineOptions machine_options;
    ControlOptions control_options;
    std::string directory;
    add_machine_options(app, machine_options);
    CLI::App* serving = app.add_subcommand("serve", "Serve the NICs until SIGTERM");
    serving->add_option("--dir", directory, "Where to make sys/, dev/ and lib/")->required();
    add_machine_options(*serving, machine_options);
    add_control_commands(app, control_options);

    char** const end = argv + argc;
    char** const dashes = std::find(argv, end, std::string_view("--"));
    const std::vector<std::string> command(std::min(dashes + 1, end), end);
    if (auto status = parse_command_line(app, static_cast<int>(dashes - argv), argv)) {
        return *status;
    }
    if (command.empty() == app.get_subcommands().empty()) {
        return complain("give either a command after --, or a subcommand; see --help", kExitUsage);
    }
    if (command.empty() && !serving->parsed()) {
        return run_control(app.get_subcommands()[0]->get_name(), control_options);
    }

    const auto machine = plan_machine(machine_options);
    if (!machine) {
        return complain(machine.error().message.view(),
                        machine_options.topology.empty() ? kExitUsage : kExitFailure);
    }
    if (!command.empty()) return end_like(serve_command(*machine, command));
    serve(*machine, directory);
    return 0;
}

}  // namespace
}  // namespace verbshare::sim

int main(int argc, char** argv) {
    try {
        return verbshare::sim::run(argc, argv);
    } catch (const std::runtime_error& error) {
        return verbshare::sim::complain(error.what(), verbshare::kExitFailure);
    }
}
