#include "agent/discovery/scan.h"

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "agent/config/spelling.h"
#include "agent/discovery/model.h"
#include "agent/discovery/sysfs.h"
#include "base/host/number.h"

namespace verbshare {
namespace {

using namespace sysfs;

// The number in a name such as uverbs3.
std::optional<uint32_t> number_after(std::string_view prefix, std::string_view name) {
    if (!name.starts_with(prefix)) return std::nullopt;
    return parse_number<uint32_t>(name.substr(prefix.size()));
}

bool is_pci_function(const Path& directory) {
    const auto address = config::parse_pci_address(directory.filename().native());
    return address && *address == directory.filename();
}

bool is_pcie_root(const Path& name) {
    return name.native().starts_with("pci") && is_pci_function(name.native().substr(3) + ":00.0");
}

std::string pci_id(const Path& file) {
    const auto id = config::parse_pci_id(attribute(file));
    return id ? *id : "";
}

uint64_t bar_bytes(const Path& function) {
    std::istringstream line(attribute(function / "resource"));
    const auto next_address = [&line] {
        std::string word;
        line >> word;
        return parse_number<uint64_t>(word.erase(0, word.starts_with("0x") ? 2 : 0), 16)
            .value_or(0);
    };
    const uint64_t start = next_address();
    const uint64_t end = next_address();
    return end > start ? end - start + 1 : 0;
}

// Ports of the embedded switch are named pf0vf1, pf0sf2, pf0hpf or c1pf0vf1. The uplink is p0.
bool is_representor(const Path& netdev) {
    return attribute(netdev / "phys_port_name").find("pf") != std::string::npos;
}

std::set<std::string> interfaces_of(const Path& function) {
    std::set<std::string> names;
    for (const std::string& name : entries(function / "net")) {
        const Path netdev = function / "net" / name;
        if (is_representor(netdev)) continue;
        names.insert(printable(name));
        if (present(netdev / "master/bonding")) names.insert(link_name(netdev / "master"));
    }
    names.erase("");
    return names;
}

// A PF may have hundreds of VFs and representors, so it is read once in a scan.
class Parents {
public:
    struct Parent {
        std::vector<std::string> interfaces;
        std::map<std::string, uint32_t> vf_indices;  // by address
    };

    const Parent& at(const Path& function) {
        const auto [found, fresh] = parents_.try_emplace(function);
        Parent& parent = found->second;
        if (!fresh) return parent;
        const std::set<std::string> interfaces = interfaces_of(function);
        parent.interfaces.assign(interfaces.begin(), interfaces.end());
        for (const std::string& name : entries(function)) {
            if (const auto index = number_after("virtfn", name)) {
                parent.vf_indices[link_name(function / name)] = *index;
            }
        }
        return parent;
    }

private:
    std::map<Path, Parent> parents_;
};

// False if the function is going away.
bool read_pci_function(const Path& function, DeviceInfo& device) {
    device.vendor = pci_id(function / "vendor");
    device.device_id = pci_id(function / "device");
    device.driver = link_name(function / "driver");
    device.mlx5 = device.driver == "mlx5_core";
    device.model = device.mlx5 ? model_name(device.device_id) : device.device_id;
    device.numa_node =
        std::max(parse_number<int>(attribute(function / "numa_node")).value_or(-1), -1);
    // As Kubernetes names it, so that it compares equal to a GPU driver's.
    const auto root = std::ranges::find_if(function, is_pcie_root);
    if (root != function.end()) device.pcie_root = root->native();
    return !device.vendor.empty() && !device.driver.empty();
}

// Fills in where the device sits on its bus. False if it is only half there.
bool locate(const Path& function, Parents& parents, DeviceInfo& device) {
    Path parent;
    if (is_pci_function(function)) {
        device.address = function.filename();
        device.bar_bytes = bar_bytes(function);
        if (!read_pci_function(function, device)) return false;
        parent = real_path(function / "physfn");
        if (parent.empty()) return true;
        device.function = "vf";
        if (device.mlx5) device.model = model_name(pci_id(parent / "device"));
        const auto& indices = parents.at(parent).vf_indices;
        if (indices.contains(device.address)) device.index = indices.at(device.address);
    } else if (function.filename().native().starts_with("mlx5_core.sf.")) {
        parent = function.parent_path();
        device.function = "sf";
        device.index = parse_number<uint32_t>(attribute(function / "sfnum"));
        if (!device.index || !is_pci_function(parent)) return false;
        if (!read_pci_function(parent, device)) return false;
        device.address = parent.filename().native() + "-sf" + std::to_string(*device.index);
    } else {
        device.address = device.name;
        device.driver = link_name(function / "driver");
        return true;
    }
    device.parent_address = printable(parent.filename());
    device.parent_interfaces = parents.at(parent).interfaces;
    return true;
}

std::set<uint32_t> active_ports(const Path& ibdev, const DeviceInfo& device) {
    std::set<uint32_t> active;
    for (const std::string& port : entries(ibdev / "ports")) {
        const auto number = parse_number<uint32_t>(port);
        if (number && device.leads_outside(*number) &&
            attribute(ibdev / "ports" / port / "state").find("ACTIVE") != std::string::npos)
            active.insert(*number);
    }
    return active;
}

std::optional<DeviceInfo> read_device(const Path& ibdev, Parents& parents) {
    DeviceInfo device{.name = printable(ibdev.filename())};
    std::set<std::string> interfaces;
    if (const Path function = real_path(ibdev / "device"); !function.empty()) {
        if (!locate(function, parents, device)) return std::nullopt;
        interfaces = interfaces_of(function);
        device.has_representors = std::ranges::any_of(
            entries(function / "net"),
            [&](const std::string& name) { return is_representor(function / "net" / name); });
    } else if (link_name(ibdev / "device").empty()) {
        device.address = device.name;
    } else {
        return std::nullopt;
    }
    // The netdev of the first GID is the bond itself when the device is one.
    const std::vector<std::string> ports = entries(ibdev / "ports");
    for (const std::string& port : ports) {
        interfaces.insert(attribute(ibdev / "ports" / port / "gid_attrs/ndevs/0"));
    }
    device.ports = ports.size();
    interfaces.erase("");
    device.interfaces.assign(interfaces.begin(), interfaces.end());
    device.firmware = attribute(ibdev / "fw_ver");

    // Read last: if it is still there, so was all of the above. mlx5's ports all have the same.
    const std::string link_layer = attribute(ibdev / "ports/1/link_layer");
    if (link_layer.empty()) return std::nullopt;
    device.link_type = link_layer == "Ethernet" ? "ether" : config::lower_case(link_layer);
    return device;
}

std::optional<bool> find_nvswitch_bridge(const Path& ibdev, const DeviceInfo& device,
                                         const std::vector<DeviceInfo>& last) {
    if (!device.mlx5 || device.function != "pf" || device.link_type != "infiniband") return false;
    const auto known = std::ranges::find(last, device.address, &DeviceInfo::address);
    if (known != last.end() && known->nvswitch_bridge.has_value()) return known->nvswitch_bridge;
    const Path function = real_path(ibdev / "device");
    return function.empty() ? std::nullopt : is_nvswitch_bridge(function);
}

// By the name of the RDMA device.
std::map<std::string, std::string> read_nodes(const Path& verbs_class) {
    std::map<std::string, std::string> nodes;
    for (const std::string& node : entries(verbs_class)) {
        if (number_after("uverbs", node)) nodes[attribute(verbs_class / node / "ibdev")] = node;
    }
    return nodes;
}

// Sub-devices, such as an SMI device, share their function with the one that was registered first.
auto precedence(const DeviceInfo& device) {
    return std::pair<std::string_view, uint32_t>(
        device.address, number_after("uverbs", device.node).value_or(UINT32_MAX));
}

}  // namespace

std::vector<DeviceInfo> scan_devices(const Path& sysfs, const std::vector<DeviceInfo>& last) {
    auto nodes = read_nodes(sysfs / "class/infiniband_verbs");
    Parents parents;
    std::vector<DeviceInfo> devices;
    for (const std::string& name : entries(sysfs / "class/infiniband")) {
        const Path ibdev = sysfs / "class/infiniband" / name;
        if (auto device = read_device(ibdev, parents)) {
            device->nvswitch_bridge = find_nvswitch_bridge(ibdev, *device, last);
            device->node = nodes[device->name];
            devices.push_back(std::move(*device));
        }
    }
    std::ranges::stable_sort(devices, {}, precedence);
    const auto same_address = [](const auto& a, const auto& b) { return a.address == b.address; };
    devices.erase(std::unique(devices.begin(), devices.end(), same_address), devices.end());
    return devices;
}

std::set<uint32_t> read_active_ports(const Path& sysfs, const DeviceInfo& device) {
    const Path devices = sysfs / "class/infiniband";
    if (present(devices / device.name)) return active_ports(devices / device.name, device);
    // It may have been renamed since the scan, which makes no event. Its node stays the same.
    const std::string name = attribute(sysfs / "class/infiniband_verbs" / device.node / "ibdev");
    return name.empty() ? std::set<uint32_t>() : active_ports(devices / name, device);
}

bool exclusive_netns_mode(const Path& sysfs) {
    const std::string shared = attribute(sysfs / "module/ib_core/parameters/netns_mode");
    return shared == "N" || shared == "0";
}

}  // namespace verbshare
