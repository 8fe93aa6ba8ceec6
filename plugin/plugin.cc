#include "plugin/plugin.h"

#include "base/host/file_id.h"
#include "base/host/log.h"
#include "proto/problem.h"

namespace verbshare::plugin {
namespace {

using namespace std::chrono_literals;

// Nothing announces that a disk has filled or has room again, or that a pod has gone.
constexpr auto kCheckInterval = 10s;
constexpr auto kTroubleInterval = 1s;
constexpr auto kFollowInterval = 10s;
// From an Allocate until PodResources is asked whose it was, and from a failure to the first retry.
constexpr auto kNamingDelay = 250ms;
// The calls that admit one pod come closer together than this.
constexpr auto kQuiet = 50ms;
// After a take-over: until the resources are registered, and then until the kubelet counts them.
constexpr auto kRegistrationPoll = 250ms;
constexpr auto kKubeletSettles = 1s;

double total_of(const CallCounter& counter) {
    double calls = 0;
    for (const prometheus::MetricFamily& family : counter.Collect()) {
        for (const prometheus::ClientMetric& series : family.metric) {
            calls += series.counter.value;
        }
    }
    return calls;
}

}  // namespace

Result<> Plugin::run() {
    if (auto started = start(); !started) return started;
    loop_.run();
    // The lists are left as they are, so that a restart changes no capacity.
    endpoints_.clear();
    writer_.discard_drafts();
    succession_.stop_listening();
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
    if (!options_.take_over.enabled()) {
        if (auto alone = writer_.prepare_drafts(); alone.code() == EBUSY) return alone;
    }
    const auto address = pages_.serve(options_.metrics_address);
    if (!address) return address.error().with_fix("choose another --metrics-address");
    if (auto started = service_.start(); !started) return started;

    // All that is slow or likely to fail has been done before the running plugin is asked to go.
    if (options_.take_over.stood_down || !try_to_serve()) {
        outcome_ = succession_.take_over([this] { return try_to_serve(); },
                                         [this] { check_kubelet_took_units(); });
    }
    if (!outcome_) return outcome_;
    log::info("plugin started", {{"version", VERBSHARE_VERSION}, {"metrics", *address}});
    return {};
}

// False while another plugin runs.
bool Plugin::try_to_serve() {
    if (writer_.prepare_drafts().code() == EBUSY) return false;
    serving_ = true;
    if (auto served = serve(); !served) outcome_ = served;
    if (!outcome_) loop_.stop();
    return true;
}

Result<> Plugin::serve() {
    auto events = loop_.when_readable(inotify_->fd(), [this] { on_file_events(); });
    if (!events) return events.error();
    file_events_ = *events;
    check_directories();
    if (!outcome_) return outcome_;
    succession_.listen();

    load_grants();
    read_inventory();
    start_grace();
    const Result<> listening = agent_.listen(
        [this](const auto& inventory) { on_loop(loop_, [&] { on_agent(inventory); }); });
    return listening ? reporter_.start([this](bool) { return report_to_agent(); }) : listening;
}

// Up to 1.34, a slow kubelet can withdraw a resource for the last plugin's end after this one has
// registered it, and go on watching. Where it has no Healthy unit, registering again costs nothing.
void Plugin::check_kubelet_took_units() {
    const auto is_registered = [](const auto& entry) { return entry.second->registered(); };
    while (!on_loop(loop_, [&] { return std::ranges::all_of(endpoints_, is_registered); })) {
        std::this_thread::sleep_for(kRegistrationPoll);
    }
    std::this_thread::sleep_for(kKubeletSettles);
    const auto allocatable = pods_.allocatable_resources();
    if (!allocatable) return;
    on_loop(loop_, [&] {
        for (const auto& [resource, endpoint] : endpoints_) {
            if (!allocatable->contains(resource)) endpoint->register_again();
        }
    });
}

std::optional<Result<>> Plugin::readiness_while_waiting() const {
    if (serving_) return std::nullopt;
    return succession_.check_waiting();
}

// A call that is cut off fails a pod's admission, or delays its start.
void Plugin::stand_down_when_quiet(double calls_before, Clock::time_point deadline) {
    const double calls = total_of(service_.calls());
    if ((calls != calls_before || agent_.is_preparing()) && Clock::now() < deadline) {
        quiet_timer_ = loop_.after(kQuiet, [=, this] { stand_down_when_quiet(calls, deadline); });
        return;
    }
    log::info("standing down");
    service_.note_new_grants();
    // Or the new plugin would have to, while the kubelet waits.
    writer_.discard_drafts();
    endpoints_.clear();
    stand_down(options_.take_over);
}

void Plugin::note_allocation() {
    check_directories_within(kDraftDelay);
    // PreStartContainer asks too, but it may be skipped, or its question refused.
    if (naming_timer_) return;
    naming_timer_ = loop_.after(kNamingDelay, [this] {
        naming_timer_.reset();
        names_wanted_ = true;
        reporter_.wake();
    });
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
        if (names(state_dir_, options_.state.inventory()) && !agent_there_) read_inventory();
        if (names(state_dir_, options_.state.control_socket())) agent_.connect_now();
        if (!names(kubelet_dir_, kKubeletSocket)) continue;
        for (const auto& [resource, endpoint] : endpoints_) {
            endpoint->register_now();
        }
    }
}

void Plugin::check_directories_within(Clock::duration delay) {
    if (next_check_ <= Clock::now() + delay) return;
    next_check_ = Clock::now() + delay;
    check_timer_ = loop_.after(delay, [this] { check_directories(); });
}

bool Plugin::keeps_directories() {
    for (const WatchedDirectory* directory : {&state_dir_, &kubelet_dir_}) {
        if (is_same_file(directory->fd, directory->path)) continue;
        // In a container, only a restart mounts its successor.
        outcome_ = fail(ENOENT, directory->path, " was removed").with_fix("start the plugin again");
        loop_.stop();
        return false;
    }
    return true;
}

void Plugin::check_directories() {
    if (!keeps_directories()) return;
    service_.note_new_grants();
    disk_ = writer_.prepare_drafts();
    const Result<> saved = tracker_.save();
    if (disk_ && !saved) disk_ = saved.error().with_fix("make the state directory writable");
    if (why_broken() != broken_) publish();
    next_check_ = Clock::time_point::max();
    check_directories_within(disk_ ? kCheckInterval : kTroubleInterval);
}

// On the reporter's thread.
Clock::duration Plugin::report_to_agent() {
    if (names_wanted_.exchange(false)) {
        next_follow_ = {};
        follow_retry_ = {};
    }
    if (Clock::now() >= next_follow_) follow_pods();
    pb::Request registered;
    pb::Request uses;
    on_loop(loop_, [&] {
        pb::PluginRequest& plugin = *registered.mutable_plugin();
        for (const auto& [resource, endpoint] : endpoints_) {
            if (endpoint->registered()) plugin.add_registered(resource);
        }
        if (!disk_) *plugin.mutable_broken() = problem_of(disk_.error());
        *uses.mutable_use() = tracker_.uses();
    });
    agent_.tell(registered);
    if (uses.use().grants_size() > 0) agent_.tell(uses);
    return next_follow_ - Clock::now();
}

// The kubelet never says that a pod has come or gone, so the reporter asks it at intervals.
void Plugin::follow_pods() {
    on_loop(loop_, [this] { load_grants(); });
    const auto owners = pods_.list();
    on_loop(loop_, [&] {
        if (owners) tracker_.note_owners(*owners);
        if (inventory_) tracker_.end_unoffered(*inventory_, Clock::now());
        update_endpoints();
    });
    follow_retry_ = std::clamp<Clock::duration>(2 * follow_retry_, kNamingDelay, kFollowInterval);
    next_follow_ = Clock::now() + (owners ? kFollowInterval : follow_retry_);
}

// Not only at the start: the agent puts back grants that a cleaner has removed.
void Plugin::load_grants() {
    service_.note_new_grants();
    if (auto loaded = tracker_.load(Clock::now()); !loaded) {
        log::warn("cannot read a grant yet", {{"reason", loaded.error().message.view()}});
    }
    writer_.continue_after(tracker_.youngest_unix_nanos());
}

void Plugin::on_agent(const Result<pb::Inventory>& inventory) {
    const Result<> before = std::exchange(agent_there_, inventory ? Result<>() : inventory.error());
    if (before && !inventory) {
        log::warn("agent away", {{"reason", inventory.error().message.view()}});
        start_grace();
    } else if (!before && inventory) {
        log::info("agent connected");
        grace_timer_.reset();
        grace_over_ = false;
        reporter_.wake();
    }
    if (inventory) take_inventory(inventory);
    if (why_broken() != broken_) publish();
}

void Plugin::start_grace() {
    grace_timer_ = loop_.after(options_.agent_grace_seconds * 1s, [this] {
        grace_over_ = true;
        publish();
    });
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
    inventory_ = *inventory;
    publish();
    update_endpoints();
}

// A resource that has left the inventory is served, with no units, while it has a grant: the
// kubelet does not restart a container whose resource has no plugin.
void Plugin::update_endpoints() {
    if (!inventory_) return;
    std::set<std::string> wanted = tracker_.resources();
    for (const pb::Resource& resource : inventory_->resources()) {
        wanted.insert(resource.name());
    }
    const size_t withdrawn = std::erase_if(endpoints_, [&](const auto& entry) {
        if (wanted.contains(entry.first)) return false;
        log::info("resource withdrawn", {{"resource", entry.first}});
        return true;
    });
    if (withdrawn > 0) reporter_.wake();
    for (const std::string& resource : wanted) {
        std::shared_ptr<Endpoint>& endpoint = endpoints_[resource];
        if (endpoint) continue;
        const auto adopt = [this, resource](Fd peer) { service_.adopt(std::move(peer), resource); };
        // A plugin on a new state directory may be why the kubelet has dropped this one.
        const auto changed = [this] {
            if (keeps_directories()) reporter_.wake();
        };
        endpoint = std::make_shared<Endpoint>(loop_, options_.device_plugin_dir, resource,
                                              Endpoint::Events{adopt, changed});
        endpoint->register_now();
    }
}

std::string Plugin::why_broken() const {
    if (grace_over_) return agent_there_.error().message.c_str();
    if (!disk_) return disk_.error().message.c_str();
    return inventory_ ? inventory_->broken() : "";
}

void Plugin::publish() {
    const bool changed = std::exchange(broken_, why_broken()) != why_broken();
    if (changed) reporter_.wake();
    if (changed && broken_.empty()) log::info("units are no longer all Unhealthy");
    if (changed && !broken_.empty()) log::error("every unit is Unhealthy", {{"reason", broken_}});
    pb::Inventory published = inventory_.value_or(pb::Inventory());
    published.set_broken(broken_);
    service_.set_inventory(std::move(published));
}

PluginReport Plugin::report() const {
    PluginReport report{
        .calls = service_.calls().Collect(), .broken = broken_, .agent_there = agent_there_};
    if (agent_there_) report.agent_there = succession_.check_own_agent();
    for (const auto& [resource, endpoint] : endpoints_) {
        report.trouble[resource] = endpoint->registered() ? "" : endpoint->trouble();
    }
    return report;
}

}  // namespace verbshare::plugin
