#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/host/files.h"

namespace verbshare {

// What sysfs says of one RDMA device. All of its text has been made printable.
struct DeviceInfo {
    // The PCI address, or <parent>-sf<sfnum> for an SF. A device on no bus, such as rxe, has its
    // name here.
    std::string address;
    std::string name;
    std::string node;  // such as uverbs0; empty while it has none
    std::string firmware;
    bool mlx5 = false;
    std::string function = "pf";  // pf, vf or sf; a bond is a pf
    std::string parent_address;   // the PF of a VF or SF, where that can be seen
    std::string link_type;        // infiniband or ether
    // Its netdevs and any bond over them, sorted. Switchdev representors are left out.
    std::vector<std::string> interfaces;
    int numa_node = -1;
    std::string pcie_root;   // such as pci0000:00
    uint64_t bar_bytes = 0;  // 0 for an SF, whose slice of the parent's BAR sysfs does not show

    // For selectors. An SF has its parent's IDs and driver.
    std::string vendor;
    std::string device_id;
    std::string driver;
    std::vector<std::string> parent_interfaces;
    std::optional<uint32_t> index;  // the VF index or sfnum

    std::string model;  // such as ConnectX-7; a VF or SF has its parent's
    uint32_t ports = 1;
    // In switchdev mode each representor is a further port, which is active with no cable.
    bool has_representors = false;
    std::optional<bool> nvswitch_bridge = false;  // nullopt until its card has answered

    bool leads_outside(uint32_t port) const { return port == 1 || !has_representors; }
    bool operator==(const DeviceInfo&) const = default;
};

// Every RDMA device of any vendor, sorted by address, with no address twice. One that is being
// added or removed is left out, or has no node. What is slow to read is taken from the `last` scan.
std::vector<DeviceInfo> scan_devices(const Path& sysfs, const std::vector<DeviceInfo>& last = {});

// Unlike a scan, this can hang with the firmware.
std::set<uint32_t> read_active_ports(const Path& sysfs, const DeviceInfo& device);

// In that mode a pod cannot see the host's devices, so it cannot import a context.
bool exclusive_netns_mode(const Path& sysfs);

// Why the scan found no mlx5 device with a node, and the fix. nullopt if there is one. ENXIO
// means that the machine has no NIC for mlx5 to drive, which is no fault.
std::optional<Error> why_no_device(const Path& sysfs, std::vector<DeviceInfo> devices);

}  // namespace verbshare
