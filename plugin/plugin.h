#pragma once

#include <map>
#include <memory>
#include <optional>

#include "base/host/inotify.h"
#include "plugin/agent_link.h"
#include "plugin/device_service.h"
#include "plugin/endpoint.h"
#include "plugin/monitor.h"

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
    Result<> start();
    Result<> watch_directories();
    void on_file_events();
    void look_for_removal();
    void stop_without(const Path& directory);
    void load_inventory();
    void publish_lists();
    Result<> add_stream(const DeviceService::Call& call);
    void report_registrations();
    KubeletReport report() const;

    EventLoop& loop_;
    const Options options_;
    AgentLink agent_;
    Monitor monitor_;
    std::unique_ptr<GrantWriter> grants_;
    std::unique_ptr<HttpServer> http_;
    std::unique_ptr<Rpc> rpc_;
    std::optional<PodLister> pods_;
    std::optional<DeviceService> service_;
    std::map<std::string, std::shared_ptr<Endpoint>> endpoints_;  // by resource

    std::optional<Inotify> inotify_;
    int kubelet_watch_ = -1;
    int state_watch_ = -1;
    std::optional<ino_t> kubelet_inode_;
    EventLoop::Subscription file_events_;
    EventLoop::Subscription removal_check_;
    Result<> outcome_;
};

}  // namespace verbshare::plugin
