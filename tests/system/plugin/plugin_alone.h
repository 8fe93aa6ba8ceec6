#pragma once

#include <set>

#include "tests/kubelet/kube_node.h"

namespace verbshare::test {

// Pool mlx5, on devices 0000:00:00.0, 0000:01:00.0 and so on.
pb::Inventory inventory_of(int devices, uint32_t td_units, uint32_t var_units,
                           pb::Placement placement = pb::PLACEMENT_PACK);

// The Error's message, or "no error".
template <typename T>
std::string message_of(const Result<T>& result) {
    return result ? "no error" : result.error().message.c_str();
}

// The addresses of the devices that a container has units on.
std::set<std::string> devices_of(const Container& container);

// A plugin and a kubelet, with no agent: the test writes the inventory.
class PluginAlone : public testing::Test, public KubeNode {
protected:
    PluginAlone() : KubeNode(Off{}) { must(state().create()); }

    pb::GrantRecord record_of(const v1beta1::ContainerAllocateResponse& edits);
    // The names of the plugin's sockets.
    std::vector<std::string> sockets();
};

}  // namespace verbshare::test
