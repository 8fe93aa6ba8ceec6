#include "plugin/plugin.h"

#include <sys/stat.h>

#include "base/host/log.h"

namespace verbshare::plugin {
namespace {

constexpr auto kRemovalCheckInterval = std::chrono::seconds(1);

// A mount keeps a removed directory in view, with no links.
std::optional<ino_t> live_inode(const Path& path) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0 || status.st_nlink == 0) return std::nullopt;
    return status.st_ino;
}

}  // namespace

Plugin::Plugin(EventLoop& loop, Options options)
    : loop_(loop),
      options_(std::move(options)),
      agent_(loop, options_.state, options_.agent_grace,
             {.connected = [this] { pods_->follow_now(); },
              .health_changed = [this] { publish_lists(); }}),
      monitor_(loop, options_.state, [this] { return report(); }) {}

Result<> Plugin::run() {
    if (auto started = start(); !started) return started;
    loop_.run();
    // The lists are left as they are, so that a restart changes no capacity.
    endpoints_.clear();
    grants_->discard_drafts();
    return outcome_;
}

Result<> Plugin::start() {
    auto grants = GrantWriter::open(options_.state);
    if (!grants) return grants.error();
    grants_ = std::move(*grants);
    if (auto watching = watch_directories(); !watching) return watching;

    auto http = HttpServer::listen(
        loop_, options_.metrics_address,
        [this](std::string_view path, const auto& respond) { monitor_.handle(path, respond); });
    if (!http) return http.error().with_fix("choose another --metrics-address");
    http_ = std::move(*http);

    // No call can come before an endpoint listens.
    auto rpc = Rpc::start(loop_, [this](const auto& call) { service_->handle(call); });
    if (!rpc) return rpc.error();
    rpc_ = std::move(*rpc);
    pods_.emplace(loop_, *rpc_, options_.pod_resources_socket, options_.state, *grants_, agent_);
    service_.emplace(loop_, options_.state, *grants_, *pods_,
                     [this](const auto& call) { return add_stream(call); });

    load_inventory();
    agent_.connect_now();
    grants_->prepare_drafts();
    log::info("plugin started", {{"version", VERBSHARE_VERSION}, {"metrics", http_->address()}});
    return {};
}

Result<> Plugin::watch_directories() {
    auto inotify = Inotify::create();
    if (!inotify) return inotify.error();
    inotify_.emplace(std::move(*inotify));
    const uint32_t mask = IN_CREATE | IN_MOVED_TO | IN_CLOSE_WRITE | IN_DELETE | IN_DELETE_SELF |
                          IN_MOVE_SELF | IN_ONLYDIR;
    const auto kubelet = inotify_->add(options_.device_plugin_dir, mask & ~IN_CLOSE_WRITE);
    if (!kubelet) {
        return kubelet.error().with_fix("pass the kubelet's directory as --device-plugin-dir");
    }
    const auto state = inotify_->add(options_.state.root, mask);
    if (!state) return state.error();
    kubelet_watch_ = *kubelet;
    state_watch_ = *state;
    kubelet_inode_ = live_inode(options_.device_plugin_dir);
    auto watch = loop_.when_readable(inotify_->fd(), [this] { on_file_events(); });
    if (!watch) return watch.error();
    file_events_ = *watch;
    return {};
}

void Plugin::on_file_events() {
    bool kubelet = false;
    bool inventory = false;
    bool agent = false;
    for (const Inotify::Event& event : inotify_->take_events()) {
        if ((event.mask & (IN_DELETE_SELF | IN_MOVE_SELF | IN_UNMOUNT)) != 0) {
            return stop_without(event.watch == state_watch_ ? options_.state.root
                                                            : options_.device_plugin_dir);
        }
        if ((event.mask & IN_DELETE) != 0) {
            if (event.watch == kubelet_watch_) look_for_removal();
            const Path deleted = options_.state.root / event.name;
            if (event.watch == state_watch_ &&
                (deleted == options_.state.grants() || deleted == options_.state.drafts())) {
                return stop_without(deleted);
            }
            continue;
        }
        const auto names = [&](int watch, const Path& file) {
            return (event.mask & IN_Q_OVERFLOW) != 0 ||
                   (event.watch == watch && event.name == file.filename().native());
        };
        kubelet = kubelet || names(kubelet_watch_, kKubeletSocket);
        inventory = inventory || names(state_watch_, options_.state.inventory());
        agent = agent || names(state_watch_, options_.state.control_socket());
    }
    if (inventory) load_inventory();
    if (agent) agent_.connect_now();
    for (const auto& [resource, endpoint] : endpoints_) {
        if (kubelet) endpoint->register_now();
    }
}

// A directory's removal makes no event while a mount or a bound socket pins it. It must be emptied
// first, so it needs looking at only while the kubelet's socket is missing.
void Plugin::look_for_removal() {
    removal_check_ = loop_.after(kRemovalCheckInterval, [this] {
        const Path& directory = options_.device_plugin_dir;
        if (live_inode(directory) != kubelet_inode_) return stop_without(directory);
        if (!live_inode(directory / kKubeletSocket)) look_for_removal();
    });
}

// In a container, only a restart mounts its successor.
void Plugin::stop_without(const Path& directory) {
    outcome_ = fail(ENOENT, directory, " was removed").with_fix("start the plugin again");
    loop_.stop();
}

void Plugin::load_inventory() {
    pb::Inventory inventory;
    Result<> loaded = read_state(options_.state.inventory(), inventory);
    if (loaded.code() == ENOENT) return log::info("waiting for the agent's first inventory");
    if (loaded) loaded = check_inventory(inventory);
    if (!loaded) {
        return log::error("inventory ignored; the lists stay as they were",
                          {{"reason", loaded.error().message.view()}});
    }

    std::erase_if(endpoints_, [&](const auto& entry) {
        if (find_resource(inventory, entry.first) != nullptr) return false;
        log::info("resource withdrawn", {{"resource", entry.first}});
        entry.second->withdraw();
        return true;
    });
    for (const pb::Resource& resource : inventory.resources()) {
        std::shared_ptr<Endpoint>& endpoint = endpoints_[resource.name()];
        if (endpoint) continue;
        endpoint = std::make_shared<Endpoint>(loop_, *rpc_, options_.device_plugin_dir,
                                              resource.name(), [this] { report_registrations(); });
        endpoint->register_now();
    }
    service_->set_inventory(std::move(inventory));
    publish_lists();
    report_registrations();
}

void Plugin::publish_lists() {
    const auto inventory = service_->inventory();
    for (const pb::Resource& resource : inventory->resources()) {
        Listing listing = list_units(resource, agent_.long_gone());
        if (listing.left_out > 0) {
            log::error(
                "list cut to the kubelet's 4 MiB; lower the pool's units, or split it",
                {{"resource", resource.name()}, {"left_out", std::to_string(listing.left_out)}});
        }
        endpoints_.at(resource.name())->set_list(std::move(listing.bytes));
    }
}

Result<> Plugin::add_stream(const DeviceService::Call& call) {
    const auto endpoint = endpoints_.find(call->resource());
    if (endpoint == endpoints_.end()) return no_longer_offered(call->resource());
    endpoint->second->add_stream(call);
    return {};
}

void Plugin::report_registrations() {
    std::vector<std::string> registered;
    for (const auto& [resource, endpoint] : endpoints_) {
        if (endpoint->registered()) registered.push_back(resource);
    }
    agent_.set_registered(registered);
}

KubeletReport Plugin::report() const {
    KubeletReport report{.calls = service_->calls()};
    for (const auto& [resource, endpoint] : endpoints_) {
        report.trouble[resource] = endpoint->registered() ? "" : endpoint->trouble();
    }
    return report;
}

}  // namespace verbshare::plugin
