#pragma once

#include <optional>

#include "base/host/inotify.h"
#include "plugin/kubelet/device_plugin.h"
#include "plugin/metrics/pages.h"
#include "plugin/succession.h"

namespace verbshare::plugin {

// Serves the kubelet whatever the inventory says, through restarts of the kubelet and the agent.
// Once run, it must last until the process ends: other threads use it.
class Plugin {
public:
    struct Options {
        StateDir state{kDefaultStateDir};
        Path device_plugin_dir = "/var/lib/kubelet/device-plugins";
        Path pod_resources_socket = "/var/lib/kubelet/pod-resources/kubelet.sock";
        std::string metrics_address = "127.0.0.1:9477";
        int agent_grace_seconds = 60;
        TakeOverOptions take_over;
    };

    Plugin(EventLoop& loop, Options options) : loop_(loop), options_(std::move(options)) {}

    // Returns when the loop is stopped, with the sockets removed.
    Result<> run();

private:
    // A draft costs more than the call that uses it. Made at once, it would take a core from the
    // kubelet while that reads the answer.
    static constexpr std::chrono::milliseconds kDraftDelay{10};
    static constexpr std::chrono::seconds kLongestWaitForQuiet{2};

    struct WatchedDirectory {
        Path path;
        Fd fd;
        int watch = -1;
    };

    Result<> start();
    bool try_to_serve();
    Result<> serve();
    void check_kubelet_took_units();
    std::optional<Result<>> readiness_while_waiting() const;
    void stand_down_when_quiet(double calls_before, Clock::time_point deadline);
    void note_allocation();
    Result<> watch(WatchedDirectory& directory, uint32_t mask);
    void on_file_events();
    void check_directories_within(Clock::duration delay);
    bool keeps_directories();
    void check_directories();
    Clock::duration report_to_agent();
    void follow_pods();
    void load_grants();
    void on_agent(const Result<pb::Inventory>& inventory);
    void start_grace();
    void read_inventory();
    void take_inventory(const Result<pb::Inventory>& inventory);
    void update_endpoints();
    std::string why_broken() const;
    void publish();
    PluginReport report() const;

    EventLoop& loop_;
    const Options options_;
    GrantWriter writer_{options_.state};
    GrantTracker tracker_{options_.state};
    PodLister pods_{options_.pod_resources_socket};
    AgentLink agent_{options_.state};
    Repeater reporter_;
    Endpoints endpoints_;
    DevicePlugin service_{{loop_, options_.state, options_.device_plugin_dir, writer_, pods_,
                           agent_, reporter_, tracker_, endpoints_, [this] { note_allocation(); }}};
    Pages pages_{loop_, agent_, [this] { return report(); },
                 [this] { return readiness_while_waiting(); }};
    Succession succession_{loop_, options_.state, options_.take_over, [this] {
                               stand_down_when_quiet(-1, Clock::now() + kLongestWaitForQuiet);
                           }};

    std::optional<Inotify> inotify_;
    WatchedDirectory state_dir_{options_.state.root};
    WatchedDirectory kubelet_dir_{options_.device_plugin_dir};
    std::optional<pb::Inventory> inventory_;
    Result<> disk_;       // whether grants could be written when last tried
    std::string broken_;  // why every unit is Unhealthy, if they are
    Result<> agent_there_ = fail(EAGAIN, "the agent has not answered yet");
    bool grace_over_ = false;
    bool serving_ = false;
    Result<> outcome_;

    EventLoop::Subscription file_events_;
    Clock::time_point next_check_ = Clock::time_point::max();
    EventLoop::Subscription check_timer_;
    EventLoop::Subscription grace_timer_;
    EventLoop::Subscription quiet_timer_;
    EventLoop::Subscription naming_timer_;
    std::atomic<bool> names_wanted_ = false;
    // These two are the reporter's.
    Clock::time_point next_follow_;
    Clock::duration follow_retry_{};
};

}  // namespace verbshare::plugin
