#pragma once

#include "tests/kubelet/dra_kubelet.h"
#include "tests/kubelet/kube_node.h"
#include "tests/system/kube/mock_api.h"

namespace verbshare::test {

// What the scheduler gave to a request, on one NIC.
struct Share {
    int tds = 1;
    int vars = 0;
    std::string request = "nic";
    std::string device = "nic-0000-00-10-0";
};

// A `verbshare-kube --dra` that listens, and the kubelet's connection to it.
struct Driver {
    Driver(const Command& command, const Environment& environment, const Path& registry);

    Process process;
    DraKubelet kubelet;
};

// A KubeNode named node-1, with a mock API server and room for DRA drivers. The test plays the
// scheduler and the container runtime.
class DraNode : public KubeNode {
public:
    DraNode();
    ~DraNode() { print_log_on_failure("driver", driver ? &driver->process : nullptr); }

    Command driver_command() const;
    // It is not registered yet.
    std::unique_ptr<Driver> new_driver(const Command& options = {},
                                       const Environment& environment = {}) const;
    // Kills any earlier one, and registers the new one.
    void start_driver(const Command& options = {});
    void set_runtime(const std::string& version) const;

    // Stores an allocated claim of the pod NAME-pod in the namespace shop. `parameters` is JSON.
    dra::Claim add_claim(const std::string& name, const std::vector<Share>& shares,
                         const std::string& parameters = "") const;
    // What the runtime makes of the CDI devices of a container that names this request, or none.
    Container container_of(const Prepared& prepared, const std::string& request = "") const;

    // As in "nic-0000-00-10-0 8 2", with the capacities threadDomains and vars.
    Lines slices() const;
    testing::AssertionResult comes_to_publish(const Lines& expected) const;

    MockApi api;
    const Path account = scratch() / "account";  // the drivers' token and CA
    const Path cdi_dir = scratch() / "cdi";
    const Path registry = scratch() / "registry";
    std::unique_ptr<Driver> driver;
};

}  // namespace verbshare::test
