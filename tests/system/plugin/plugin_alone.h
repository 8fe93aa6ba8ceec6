#pragma once

#include <gmock/gmock.h>

#include <memory>

#include "proto/state.pb.h"
#include "tests/kubelet/plugin_process.h"
#include "tests/kubelet/pods.h"
#include "tests/support/checks.h"
#include "tests/support/temp_dir.h"

namespace verbshare::test {

inline const std::string kTd = "rdma/mlx5-td";
inline const std::string kVar = "rdma/mlx5-var";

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
class PluginAlone : public testing::Test {
protected:
    PluginAlone() { must(state.create()); }
    void TearDown() override;

    void publish(const pb::Inventory& inventory);
    // Starts a plugin, in place of any earlier one, and waits until the kubelet has these lists.
    void serve(const pb::Inventory& inventory, const Command& options = {});
    pb::GrantRecord record_of(const v1beta1::ContainerEdits& edits);
    // The names of the plugin's sockets.
    std::vector<std::string> sockets();

    TempDir directory;
    StateDir state{directory / "state"};
    Kubelet kubelet{directory.path()};
    Pods pods{kubelet};
    std::unique_ptr<PluginProcess> plugin;
};

}  // namespace verbshare::test
