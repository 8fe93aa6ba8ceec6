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

// A client of a plugin's metrics port.
class MetricsClient {
public:
    // Waits until the plugin has logged its port.
    explicit MetricsClient(Process& plugin);

    Fd connect() const;
    Page request(std::string_view bytes) const;
    Page get(const std::string& path) const;
    // The value of a series, given with its labels sorted: verbshare_leases{device="...",...}.
    std::optional<double> metric(const std::string& series) const;

private:
    uint16_t port_ = 0;
};

// A verbshare-plugin that has started.
class PluginProcess : public Process, public MetricsClient {
public:
    explicit PluginProcess(const Command& command, const Environment& environment = {})
        : Process(command, environment), MetricsClient(static_cast<Process&>(*this)) {}
};

}  // namespace verbshare::test
