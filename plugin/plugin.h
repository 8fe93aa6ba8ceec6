#pragma once

#include <map>
#include <memory>
#include <optional>

#include "base/host/inotify.h"
#include "plugin/kubelet/device_plugin.h"
#include "plugin/kubelet/endpoint.h"
#include "plugin/metrics/pages.h"

namespace verbshare::plugin {

// Serves the kubelet whatever the inventory says, through restarts of the kubelet and the agent.
// Once run, it must last until the process ends: gRPC's thread uses it.
class Plugin {
public:
    struct Options {
        StateDir state{kDefaultStateDir};
        Path device_plugin_dir = "/var/lib/kubelet/device-plugins";
        Path pod_resources_socket = "/var/lib/kubelet/pod-resources/kubelet.sock";
        std::string metrics_address = "127.0.0.1:9477";
        std::chrono::seconds agent_grace{60};
    };

    Plugin(EventLoop& loop, Options options);

    // Returns when the loop is stopped, with the sockets removed.
    Result<> run();

private:
    struct WatchedDirectory {
        Path path;
        Fd fd;
        int watch = -1;
    };

    Result<> start();
    Result<> watch(WatchedDirectory& directory, uint32_t mask);
    void on_file_events();
    void check_directories_within(Clock::duration delay);
    void check_directories();
    void follow_pods();
    void load_grants();
    void read_inventory();
    void take_inventory(const Result<pb::Inventory>& inventory);
    void update_endpoints();
    void update_health();
    void update_lists();
    Result<> add_stream(const std::shared_ptr<ListStream>& stream);
    void tell_registered();
    PluginReport report() const;

    EventLoop& loop_;
    const Options options_;
    GrantWriter writer_{options_.state};
    GrantTracker tracker_{options_.state};
    Rpc rpc_{loop_};
    PodLister pods_{loop_, rpc_, options_.pod_resources_socket};
    AgentLink agent_;
    DevicePlugin service_;
    std::map<std::string, std::shared_ptr<Endpoint>> endpoints_;  // by resource
    Pages pages_;
    HttpServer http_;

    std::optional<Inotify> inotify_;
    WatchedDirectory state_dir_{options_.state.root};
    WatchedDirectory kubelet_dir_{options_.device_plugin_dir};
    Result<> disk_;       // whether grants could be written when last tried
    std::string broken_;  // why every unit is Unhealthy, if they are
    Result<> outcome_;

    EventLoop::Subscription file_events_;
    Clock::time_point next_check_ = Clock::time_point::max();
    EventLoop::Subscription check_timer_;
    EventLoop::Subscription following_;
};

}  // namespace verbshare::plugin
