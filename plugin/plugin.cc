#include "plugin/plugin.h"

#include "base/host/log.h"
#include "plugin/allocation/inventory.h"
#include "plugin/kubelet/messages.h"
#include "plugin/same_file.h"

namespace verbshare::plugin {
namespace {

using namespace std::chrono_literals;

// Nothing announces that a disk has filled or has room again, or that a pod has gone.
constexpr auto kCheckInterval = 10s;
constexpr auto kTroubleInterval = 1s;
constexpr auto kFollowInterval = 10s;
// A draft costs more than the call that uses it. Made at once, it would take a core from the
// kubelet while that reads the answer.
constexpr auto kDraftDelay = 10ms;

}  // namespace

Plugin::Plugin(EventLoop& loop, Options options)
    : loop_(loop),
      options_(std::move(options)),
      agent_(loop, options_.state, options_.agent_grace,
             {.connected =
                  [this] {
                      tell_registered();
                      follow_pods();
                  },
              .inventory = [this](const pb::Inventory& inventory) { take_inventory(inventory); },
              .trouble_changed = [this] { update_health(); }}),
      service_(options_.state, {loop, rpc_, writer_, tracker_, pods_, agent_},
               {.watched = [this](const auto& stream) { return add_stream(stream); },
                .allocated = [this] { check_directories_within(kDraftDelay); }}),
      pages_(loop, options_.state, [this] { return report(); }),
      http_(loop, [this](auto path, auto respond) { return pages_.get(path, respond); }) {}

Result<> Plugin::run() {
    if (auto started = start(); !started) return started;
    loop_.run();
    // The lists are left as they are, so that a restart changes no capacity.
    endpoints_.clear();
    writer_.discard_drafts();
    return outcome_;
}

Result<> Plugin::start() {
    // On a full or read-only disk it goes on, so as to say why the node is broken.
    const auto made = options_.state.create();
    const bool disk_trouble =
        made.code() == ENOSPC || made.code() == EDQUOT || made.code() == EROFS;
    if (!made && !disk_trouble) return made;
    auto inotify = Inotify::create();
    if (!inotify) return inotify.error();
    inotify_.emplace(std::move(*inotify));
    if (auto watched = watch(state_dir_, IN_CLOSE_WRITE); !watched) return made ? watched : made;
    if (auto watched = watch(kubelet_dir_, 0); !watched) {
        return watched.error().with_fix("pass the kubelet's directory as --device-plugin-dir");
    }
    auto events = loop_.when_readable(inotify_->fd(), [this] { on_file_events(); });
    if (!events) return events.error();
    file_events_ = *events;

    check_directories();
    if (disk_.code() == EBUSY) return disk_;
    const auto address = http_.listen(options_.metrics_address);
    if (!address) return address.error().with_fix("choose another --metrics-address");
    if (auto serving = service_.start(); !serving) return serving;

    follow_pods();
    read_inventory();
    agent_.connect_now();
    log::info("plugin started", {{"version", VERBSHARE_VERSION}, {"metrics", *address}});
    return {};
}

Result<> Plugin::watch(WatchedDirectory& directory, uint32_t mask) {
    auto fd = open_file(directory.path.c_str(), O_PATH | O_DIRECTORY);
    if (!fd) return fd.error();
    const auto watch =
        inotify_->add(directory.path, mask | IN_CREATE | IN_MOVED_TO | IN_DELETE | IN_MOVE_SELF);
    if (!watch) return watch.error();
    directory.fd = std::move(*fd);
    directory.watch = *watch;
    return {};
}

void Plugin::on_file_events() {
    bool kubelet = false;
    bool inventory = false;
    bool agent = false;
    for (const Inotify::Event& event : inotify_->take_events()) {
        if ((event.mask & (IN_MOVE_SELF | IN_UNMOUNT)) != 0) return check_directories();
        // A directory's own removal makes no event while it is in use, but it is emptied first.
        if ((event.mask & IN_DELETE) != 0) {
            check_directories_within(kTroubleInterval);
            continue;
        }
        const auto names = [&](const WatchedDirectory& directory, const Path& file) {
            return (event.mask & IN_Q_OVERFLOW) != 0 ||
                   (event.watch == directory.watch && event.name == file.filename().native());
        };
        kubelet = kubelet || names(kubelet_dir_, kKubeletSocket);
        inventory = inventory || names(state_dir_, options_.state.inventory());
        agent = agent || names(state_dir_, options_.state.control_socket());
    }
    if (inventory && !agent_.sends_inventory()) read_inventory();
    if (agent) agent_.connect_now();
    for (const auto& [resource, endpoint] : endpoints_) {
        if (kubelet) endpoint->register_now();
    }
}

void Plugin::check_directories_within(Clock::duration delay) {
    if (next_check_ <= Clock::now() + delay) return;
    next_check_ = Clock::now() + delay;
    check_timer_ = loop_.after(delay, [this] { check_directories(); });
}

void Plugin::check_directories() {
    for (const WatchedDirectory* directory : {&state_dir_, &kubelet_dir_}) {
        if (is_same_file(directory->fd, directory->path)) continue;
        // In a container, only a restart mounts its successor.
        outcome_ = fail(ENOENT, directory->path, " was removed").with_fix("start the plugin again");
        return loop_.stop();
    }
    disk_ = writer_.prepare_drafts();
    const Result<> saved = tracker_.save();
    if (disk_ && !saved) disk_ = saved.error().with_fix("make the state directory writable");
    update_health();
    next_check_ = Clock::time_point::max();
    check_directories_within(disk_ ? kCheckInterval : kTroubleInterval);
}

// The kubelet never says that a pod has gone, so it is asked at intervals.
void Plugin::follow_pods() {
    load_grants();
    const auto conclude = [this](const Owners* owners) {
        if (owners != nullptr) tracker_.note_owners(*owners);
        if (const auto offered = service_.inventory())
            tracker_.end_unoffered(*offered, Clock::now());
        if (owners != nullptr) agent_.tell_owners(*owners);
        update_endpoints();
        if (auto uses = tracker_.uses(); uses.grants_size() > 0) agent_.tell_uses(std::move(uses));
        following_ = loop_.after(kFollowInterval, [this] { follow_pods(); });
    };
    if (!tracker_.needs_owners(Clock::now())) return conclude(nullptr);
    following_ = pods_.list(conclude);
}

// Not only at the start: the agent puts back grants that a cleaner has removed.
void Plugin::load_grants() {
    if (auto loaded = tracker_.load(Clock::now()); !loaded) {
        log::warn("cannot read a grant yet", {{"reason", loaded.error().message.view()}});
    }
    writer_.continue_after(tracker_.youngest_unix_nanos());
}

// The file serves while the agent is away. On a full disk it may be out of date.
void Plugin::read_inventory() {
    pb::Inventory inventory;
    const Result<> read = read_state(options_.state.inventory(), inventory);
    if (read.code() == ENOENT) return log::info("waiting for the agent's first inventory");
    take_inventory(read ? Result<pb::Inventory>(std::move(inventory)) : read.error());
}

void Plugin::take_inventory(const Result<pb::Inventory>& inventory) {
    if (const auto checked = inventory ? check_inventory(*inventory) : inventory.error();
        !checked) {
        return log::error("inventory ignored; the lists stay as they were",
                          {{"reason", checked.error().message.view()}});
    }
    service_.set_inventory(*inventory);
    update_endpoints();
    update_health();
    update_lists();
}

// A resource that has left the inventory is served, with no units, while it has a grant: the
// kubelet does not restart a container whose resource has no plugin.
void Plugin::update_endpoints() {
    const auto offered = service_.inventory();
    if (!offered) return;
    std::set<std::string> wanted = tracker_.resources();
    for (const pb::Resource& resource : offered->resources()) {
        wanted.insert(resource.name());
    }
    const size_t withdrawn = std::erase_if(endpoints_, [&](const auto& entry) {
        if (wanted.contains(entry.first)) return false;
        log::info("resource withdrawn", {{"resource", entry.first}});
        entry.second->withdraw();
        return true;
    });
    if (withdrawn > 0) tell_registered();
    for (const std::string& resource : wanted) {
        std::shared_ptr<Endpoint>& endpoint = endpoints_[resource];
        if (endpoint) continue;
        endpoint = std::make_shared<Endpoint>(loop_, rpc_, options_.device_plugin_dir, resource,
                                              [this] { tell_registered(); });
        endpoint->register_now();
    }
}

void Plugin::update_health() {
    const auto offered = service_.inventory();
    std::string broken = offered ? offered->broken() : "";
    if (!disk_) broken = disk_.error().message.view();
    if (!agent_.trouble()) broken = agent_.trouble().error().message.view();
    if (broken == broken_) return;
    broken_ = std::move(broken);
    if (broken_.empty()) log::info("units are no longer all Unhealthy");
    if (!broken_.empty()) log::error("every unit is Unhealthy", {{"reason", broken_}});
    update_lists();
}

void Plugin::update_lists() {
    const auto offered = service_.inventory();
    for (const auto& [name, endpoint] : endpoints_) {
        const pb::Resource* resource = find_resource(*offered, name);
        Listing listing = resource != nullptr ? list_units(*resource, !broken_.empty()) : Listing();
        if (listing.left_out > 0) {
            log::error("list cut to the kubelet's 4 MiB; lower the pool's units, or split it",
                       {{"resource", name}, {"left_out", std::to_string(listing.left_out)}});
        }
        endpoint->set_list(std::move(listing.bytes));
    }
}

Result<> Plugin::add_stream(const std::shared_ptr<ListStream>& stream) {
    const auto endpoint = endpoints_.find(stream->resource);
    if (endpoint == endpoints_.end()) return no_longer_offered(stream->resource);
    endpoint->second->add_stream(stream);
    return {};
}

void Plugin::tell_registered() {
    std::vector<std::string> registered;
    for (const auto& [resource, endpoint] : endpoints_) {
        if (endpoint->registered()) registered.push_back(resource);
    }
    agent_.tell_registered(registered);
}

PluginReport Plugin::report() const {
    PluginReport report{.calls = service_.calls(), .broken = broken_};
    for (const auto& [resource, endpoint] : endpoints_) {
        report.trouble[resource] = endpoint->registered() ? "" : endpoint->trouble();
    }
    return report;
}

}  // namespace verbshare::plugin
