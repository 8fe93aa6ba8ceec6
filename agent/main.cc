#include <linux/capability.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <csignal>

#include "agent/agent.h"
#include "agent/take_over/take_over.h"
#include "base/host/command_line.h"

namespace verbshare {
namespace {

struct Options {
    std::string config;
    std::string config_copy;
    std::string state_dir = kDefaultStateDir;
    std::string sysfs = "/sys";
    std::string device_dir = "/dev/infiniband";
    std::string cdi_dir;
    std::string hook_dir;
    std::string node_features_dir;
    TakeOverOptions take_over;
    log::Options log;
};

void complain(const char* message) {
    fprintf(stderr, "verbshare-agent: %s\n", message);
}

// With no slash at the end, so that it has a file name and a parent.
Path absolute_directory(const std::string& given) {
    std::error_code ignored;
    return (std::filesystem::absolute(given, ignored) / "").lexically_normal().parent_path();
}

MemlockHook::Paths hook_paths(const Options& options, const StateDir& state) {
    const auto if_given = [](const std::string& path) {
        return path.empty() ? Path() : absolute_directory(path);
    };
    return {.source = install_prefix() / "bin" / MemlockHook::kProgram,
            .state_dir = state.root,
            .hook_dir = if_given(options.hook_dir),
            .cdi_dir = if_given(options.cdi_dir)};
}

// The copy keeps an old pod from the config of a new one, which reaches both through a ConfigMap.
LoadedConfig read_config(const Options& options) {
    const bool keeps_copy = !options.config_copy.empty();
    if (keeps_copy && !is_missing(options.config_copy)) return load_config(options.config_copy);
    LoadedConfig loaded =
        options.config.empty() ? LoadedConfig{default_config()} : load_config(options.config);
    if (!keeps_copy || !loaded.errors.empty()) return loaded;
    const std::string text = format_config(loaded.config, ConfigSyntax::kYaml);
    if (auto kept = replace_file(options.config_copy, text, 0644); !kept)
        log::warn("cannot keep a copy of the config", {{"error", kept.error().message.view()}});
    return loaded;
}

// A context keeps the capabilities of the thread that made it, and its holder gets to use them:
// with CAP_NET_RAW or CAP_SYS_RAWIO, a pod could send raw packets or reach the device's own
// resources.
Result<> drop_capabilities() {
    // Emptying the bounding set takes a capability itself. Without it, no_new_privs does that job.
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0; ++capability) {
    }
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        syscall(SYS_capset, &header, none.data()) != 0) {
        return fail_errno("cannot drop capabilities");
    }
    return {};
}

// Each grant and each holder takes fds, and a few threads share one small heap.
void adjust_limits() {
    rlimit files{};
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    mallopt(M_ARENA_MAX, 1);
    // Whatever is made gets its mode explicitly, so until then nobody else can reach it.
    umask(077);
    signal(SIGPIPE, SIG_IGN);
}

// Returns only if the agent cannot start.
Error serve(const Options& options, Config config) {
    const StateDir state{absolute_directory(options.state_dir)};
    adjust_limits();
    auto loop = EventLoop::create();
    if (!loop) return loop.error();
    auto grant_changes = Inotify::create();
    if (!grant_changes) return grant_changes.error();
    auto node_changes = Inotify::create();
    if (!node_changes) return node_changes.error();

    // What can fail comes before this, where a running agent is none the worse for it.
    auto inherited = take_over(state, options.take_over, options.sysfs, options.device_dir);
    if (!inherited) return inherited.error();
    if (auto handled = (*loop)->stop_on_signals(); !handled) return handled.error();
    PodFiles pod_files(state, install_prefix());
    MemlockHook memlock_hook(config, hook_paths(options, state));
    if (auto dropped = drop_capabilities(); !dropped) return dropped.error();
    if (auto started = Worker::start_supervisor(); !started) return started.error();

    Agent agent{**loop,
                std::move(config),
                state,
                options.take_over,
                std::move(inherited->lock),
                std::move(pod_files),
                std::move(memlock_hook),
                GrantStore(state, std::move(*grant_changes)),
                std::move(*node_changes),
                {**loop, options.sysfs, absolute_directory(options.device_dir)},
                NodeLabels(options.node_features_dir)};
    agent.devices.inherit(std::move(inherited->books));
    const Result<> served = agent.reconciler.serve();
    if (served) hand_over_before_exit(agent);
    served ? log::info("agent stopped") : complain(served.error().message.c_str());
    // A worker may be deep in the driver, so nothing waits for it or is destroyed under it.
    std::_Exit(served ? 0 : kExitFailure);
}

}  // namespace
}  // namespace verbshare

int main(int argc, char** argv) {
    using namespace verbshare;
    Options options;
    CLI::App app("Reserves the doorbell pages of mlx5 devices, and leases them to containers.",
                 "verbshare-agent");
    app.add_option("--config", options.config,
                   "A YAML file of pools; by default, one of every mlx5 PF");
    app.add_option("--config-copy", options.config_copy,
                   "Keep a good config in this file, and read that in its place after a restart");
    app.add_option("--state-dir", options.state_dir,
                   "Shared with the plugin, at the same path as on the host")
        ->capture_default_str();
    app.add_option("--sysfs", options.sysfs, "Where the host's sysfs is")
        ->envname("SYSFS_PATH")
        ->capture_default_str();
    app.add_option("--device-dir", options.device_dir, "Where the uverbs nodes are")
        ->capture_default_str();
    app.add_option("--cdi-dir", options.cdi_dir,
                   "For a pool's memlock: where the container runtime reads CDI specs");
    app.add_option("--hook-dir", options.hook_dir,
                   "For a pool's memlock: where to keep the hook, at the same path as on the host");
    app.add_option("--node-features-dir", options.node_features_dir,
                   "For the node's labels: Node Feature Discovery's features.d");
    options.take_over.add_to(app, argc, argv);
    add_log_options(app, options.log);
    if (const auto status = parse_command_line(app, argc, argv)) return *status;
    log::configure(options.log);

    LoadedConfig loaded = read_config(options);
    for (const std::string& error : loaded.errors) {
        complain(error.c_str());
    }
    if (loaded.errors.empty()) complain(serve(options, std::move(loaded.config)).message.c_str());
    return kExitFailure;
}
