#pragma once

#include <string>
#include <vector>

#include "sim/machine/topology.h"

namespace verbshare::sim {

// How the driver knows a device while it is bound.
struct Binding {
    std::string name;
    uint32_t uverbs;
    std::vector<bool> ports_up;  // from port 1 on

    bool any_port_up() const { return std::count(ports_up.begin(), ports_up.end(), true) > 0; }
};

// Writes a tree that is shaped like /sys. Its links are relative, so it can be mounted anywhere.
// Failures are thrown as std::filesystem::filesystem_error.
class Sysfs {
public:
    // Writes what is there without a driver: the buses and their devices.
    Sysfs(Path root, std::vector<DeviceSpec> devices, bool exclusive_netns);

    Path directory_of(const DeviceSpec& device) const;
    void bind(const DeviceSpec& device, const Binding& binding) const;
    void unbind(const DeviceSpec& device, const Binding& binding) const;
    void show_ports(const DeviceSpec& device, const Binding& binding) const;

private:
    Path pci_directory(const DeviceSpec& device, const std::string& address) const;
    Path driver_directory(const DeviceSpec& device) const;
    void add_pci(const DeviceSpec& device, const std::string& address) const;
    void add_sf(const DeviceSpec& device) const;
    void add_bond(const DeviceSpec& device) const;
    void add_to_class(const std::string& name, const Path& directory, const Path& parent) const;
    Path add_netdev(const DeviceSpec& device, const Path& parent, const std::string& name,
                    uint32_t ifindex) const;

    Path root_;
    std::vector<DeviceSpec> devices_;
};

}  // namespace verbshare::sim
