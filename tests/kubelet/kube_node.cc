#include "tests/kubelet/kube_node.h"

namespace verbshare::test {

void KubeNode::boot(const NodeSpec& spec, const Command& plugin_options) {
    Node::boot(spec);
    start_plugin(plugin_options);
    if (!eventually([this] { return plugin->get("/readyz").status == 200; })) {
        throw std::runtime_error("the plugin is not ready:\n" + plugin->output());
    }
}

void KubeNode::start_plugin(const Command& options) {
    plugin.reset();
    const pb::Inventory offered = inventory();
    std::map<std::string, int> before;
    for (const pb::Resource& resource : offered.resources()) {
        before[resource.name()] = kubelet.advertised(resource.name()).registrations;
    }
    Command command = plugin_command(state(), kubelet);
    command.insert(command.end(), options.begin(), options.end());
    plugin = std::make_unique<PluginProcess>(command);
    for (const auto& entry : before) {
        must(kubelet.await(
            entry.first, [&](const Advertised& now) { return now.registrations > entry.second; }));
    }
}

void KubeNode::publish(const pb::Inventory& inventory) {
    must(replace_file(state().inventory(), encode_state(inventory), 0600));
}

void KubeNode::serve(const pb::Inventory& inventory, const Command& options) {
    plugin.reset();
    publish(inventory);
    start_plugin(options);
}

Container KubeNode::admit(const std::string& pod, int td_units, int var_units) {
    Container container{.limits = {{kTd, td_units}}};
    if (var_units > 0) container.limits.emplace_back(kVar, var_units);
    return must(pods.admit({pod, {container}})).containers[0];
}

Environment KubeNode::inside(const Container& container) const {
    Environment variables = enter(container, scratch() / random_name());
    variables.insert(environment().begin(), environment().end());
    return variables;
}

std::string KubeNode::hello(const Container& container) const {
    const Outcome outcome = run({program("verbshare-hello")}, inside(container));
    EXPECT_EQ(outcome.status, 0) << outcome.output;
    return outcome.output;
}

std::unique_ptr<Process> KubeNode::hold(const Container& container) const {
    auto holder = std::make_unique<Process>(holding_hello(), inside(container));
    EXPECT_TRUE(holder->says("holding")) << holder->output();
    return holder;
}

Advertised KubeNode::await_healthy(size_t count, const std::string& resource) const {
    return must(kubelet.await(
        resource, [count](const Advertised& now) { return now.healthy().size() == count; }));
}

bool KubeNode::shows(const std::string& text) const {
    return plugin->get("/metrics").body.find(text) != std::string::npos;
}

}  // namespace verbshare::test
