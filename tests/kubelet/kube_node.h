#pragma once

#include "tests/kubelet/plugin_process.h"
#include "tests/kubelet/pods.h"
#include "tests/support/node.h"

namespace verbshare::test {

inline const std::string kTd = "rdma/mlx5-td";
inline const std::string kVar = "rdma/mlx5-var";

// A Node with a stand-in kubelet and the real plugin. It is apart only because it needs gRPC.
class KubeNode : public Node {
public:
    explicit KubeNode(const NodeSpec& spec = {}) : Node(Off{}) { boot(spec); }
    // Starts only the kubelet.
    explicit KubeNode(Off) : Node(Off{}) {}
    ~KubeNode() { print_log_on_failure("plugin", plugin.get()); }

    // Starts the simulator unless it runs, then the agent and the plugin.
    void boot(const NodeSpec& spec, const Command& plugin_options = {});
    // Kills any earlier plugin, and waits until the kubelet has the new one's lists.
    void start_plugin(const Command& options = {});

    // Plays the agent, on a node that has none.
    void publish(const pb::Inventory& inventory);
    // Publishes, and starts a plugin.
    void serve(const pb::Inventory& inventory, const Command& options = {});

    // A pod of one container, with units of pool mlx5.
    Container admit(const std::string& pod, int td_units, int var_units = 0);
    // The environment of a process in the container.
    Environment inside(const Container& container) const;
    // What verbshare-hello says in the container, where it must succeed.
    std::string hello(const Container& container) const;
    std::unique_ptr<Process> hold(const Container& container) const;

    Advertised await_healthy(size_t count, const std::string& resource = kTd) const;
    // Whether the metrics page has this text.
    bool shows(const std::string& text) const;

    Kubelet kubelet{scratch().path()};
    Pods pods{kubelet};
    std::unique_ptr<PluginProcess> plugin;
};

}  // namespace verbshare::test
