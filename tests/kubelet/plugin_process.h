#pragma once

#include <optional>
#include <string>

#include "proto/state_dir.h"
#include "tests/kubelet/kubelet.h"
#include "tests/support/process.h"

namespace verbshare::test {

// The command for a plugin that serves this kubelet, with its metrics on a free loopback port.
Command plugin_command(const StateDir& state, const Kubelet& kubelet);

struct Page {
    int status = 0;  // 0 if the connection ended with no answer
    std::string body;
};

// A running verbshare-plugin.
class PluginProcess : public Process {
public:
    // Waits until it has started.
    explicit PluginProcess(const Command& command);

    // To its metrics port.
    Fd connect() const;
    Page request(std::string_view bytes) const;
    Page get(const std::string& path) const;
    // The value of a series, given as it is exposed: verbshare_leases{pool="mlx5",...}.
    std::optional<double> metric(const std::string& series) const;

private:
    uint16_t port_ = 0;
};

}  // namespace verbshare::test
