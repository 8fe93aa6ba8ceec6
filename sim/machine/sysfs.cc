#include "sim/machine/sysfs.h"

#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <numeric>

#include "base/fd.h"
#include "sim/protocol.h"

namespace verbshare::sim {
namespace {

namespace fs = std::filesystem;

[[gnu::format(printf, 1, 2)]] std::string printed(const char* pattern, ...) {
    std::array<char, 128> text{};
    va_list values;
    va_start(values, pattern);
    vsnprintf(text.data(), text.size(), pattern, values);
    va_end(values);
    return text.data();
}

using Attributes = std::vector<std::pair<std::string, std::string>>;

void write_attributes(const Path& directory, const Attributes& attributes) {
    fs::create_directories(directory);
    for (const auto& [name, value] : attributes) {
        const Path path = directory / name;
        // Nobody can find a new attribute yet, and one that changes must never be seen half done.
        const auto file = open_file(path.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0444);
        const Result<> written =
            file ? write_all(file->get(), value + "\n") : replace_file(path, value + "\n", 0444);
        if (!written) {
            throw fs::filesystem_error("cannot write", path,
                                       {written.code(), std::generic_category()});
        }
    }
}

void make_link(const Path& from, const Path& target) {
    fs::create_directories(from.parent_path());
    fs::create_directories(target);
    fs::create_symlink(target.lexically_relative(from.parent_path()), from);
}

std::string format_guid(uint64_t guid) {
    const auto group = [guid](int shift) { return static_cast<unsigned>(guid >> shift & 0xffff); };
    return printed("%04x:%04x:%04x:%04x", group(48), group(32), group(16), group(0));
}

std::string format_gid(const Gid& gid) {
    std::string text;
    for (size_t i = 0; i < gid.bytes.size(); i += 2) {
        text += printed("%s%02x%02x", i == 0 ? "" : ":", gid.bytes[i], gid.bytes[i + 1]);
    }
    return text;
}

std::string modalias(const DeviceSpec& device) {
    return printed("pci:v%08Xd%08Xsv%08Xsd00000000bc02sc%02Xi00", device.vendor, device.device_id,
                   device.vendor, device.ethernet ? 0 : 7);
}

// BAR 0 holds the device's own pages, and BAR 2 those of its SFs.
std::string resources(const DeviceSpec& device) {
    constexpr size_t kLines = 13;
    constexpr uint64_t kPrefetchable64BitMemory = 0x14220c;
    std::array<uint64_t, kLines> sizes{};
    sizes[0] = uint64_t{device.uars} * kAdapterPage;
    sizes[2] = uint64_t{device.sf_pages} * device.sf_count * kAdapterPage;
    std::string text;
    for (size_t bar = 0; bar < kLines; ++bar) {
        const bool used = sizes[bar] != 0;
        const uint64_t start = used ? (uint64_t{device.index + 1} << 42) + (bar << 38) : 0;
        text +=
            printed("%s0x%016" PRIx64 " 0x%016" PRIx64 " 0x%016" PRIx64, bar == 0 ? "" : "\n",
                    start, used ? start + sizes[bar] - 1 : 0, used ? kPrefetchable64BitMemory : 0);
    }
    return text;
}

// PCI Vital Product Data: a name, then a read-only part with one vendor's field and the checksum.
std::string vital_product_data(const std::string& field) {
    const auto resource = [](char tag, const std::string& data) {
        return std::string{tag, static_cast<char>(data.size()),
                           static_cast<char>(data.size() >> 8)} +
               data;
    };
    std::string data = resource('\x82', "simulated ConnectX") +
                       resource('\x90', std::string{'V', 'A', static_cast<char>(field.size())} +
                                            field + std::string{'R', 'V', 1, 0});
    data.back() = static_cast<char>(-std::accumulate(data.begin(), data.end(), 0));
    return data + '\x78';
}

// The kernel fails a read of an empty entry's attributes. Here they are missing.
void write_gids(const Path& port, const DeviceSpec& device) {
    Attributes gids;
    Attributes types;
    Attributes netdevs;
    for (uint32_t i = 0; i < device.gid_table_size(); ++i) {
        const Gid gid = i < device.gids.size() ? device.gids[i] : Gid{};
        const std::string index = std::to_string(i);
        gids.emplace_back(index, format_gid(gid));
        if (gid.empty()) continue;
        types.emplace_back(index, gid.roce_v2 ? "RoCE v2" : "IB/RoCE v1");
        if (!device.ethernet) continue;
        netdevs.emplace_back(index, device.bond.empty() ? device.netdev : device.bond);
    }
    write_attributes(port / "gids", gids);
    write_attributes(port / "gid_attrs/types", types);
    write_attributes(port / "gid_attrs/ndevs", netdevs);
}

std::string uverbs_name(const Binding& binding) {
    return "uverbs" + std::to_string(binding.uverbs);
}

}  // namespace

Sysfs::Sysfs(Path root, std::vector<DeviceSpec> devices, bool exclusive_netns)
    : root_(std::move(root)), devices_(std::move(devices)) {
    write_attributes(root_ / "module/ib_core/parameters",
                     {{"netns_mode", exclusive_netns ? "N" : "Y"}});
    write_attributes(root_ / "class/infiniband_verbs", {{"abi_version", "6"}});
    for (const char* directory : {"class/infiniband", "class/net", "bus/pci/devices"}) {
        fs::create_directories(root_ / directory);
    }
    for (const DeviceSpec& device : devices_) {
        if (device.is_mlx5()) fs::create_directories(root_ / "module/mlx5_ib");
        fs::create_directories(root_ / "module" / device.driver);
        if (device.function == Function::kSf) {
            add_sf(device);
            continue;
        }
        add_pci(device, device.address);
        if (!device.bond.empty()) add_bond(device);
        if (device.function == Function::kVf) {
            const Path parent = directory_of(devices_[device.parent]);
            make_link(directory_of(device) / "physfn", parent);
            make_link(parent / ("virtfn" + std::to_string(device.number)), directory_of(device));
            write_attributes(parent, {{"sriov_numvfs", std::to_string(device.number + 1)}});
        }
    }
}

// A function is on a root bus, or behind one of its ports.
Path Sysfs::pci_directory(const DeviceSpec& device, const std::string& address) const {
    const std::string& root = device.pcie_root;
    if (!root.empty()) return root_ / "devices" / ("pci" + root) / (root + ":00.0") / address;
    return root_ / "devices" / ("pci" + address.substr(0, address.rfind(':'))) / address;
}

Path Sysfs::directory_of(const DeviceSpec& device) const {
    if (device.function != Function::kSf) return pci_directory(device, device.address);
    return pci_directory(device, devices_[device.parent].address) / device.address;
}

Path Sysfs::driver_directory(const DeviceSpec& device) const {
    if (device.function == Function::kSf) return root_ / "bus/auxiliary/drivers/mlx5_core.sf";
    return root_ / "bus/pci/drivers" / device.driver;
}

void Sysfs::add_pci(const DeviceSpec& device, const std::string& address) const {
    const Path directory = pci_directory(device, address);
    write_attributes(directory, {{"vendor", printed("0x%04x", device.vendor)},
                                 {"device", printed("0x%04x", device.device_id)},
                                 {"class", device.ethernet ? "0x020000" : "0x020700"},
                                 {"modalias", modalias(device)},
                                 {"numa_node", std::to_string(device.numa_node)},
                                 {"resource", resources(device)},
                                 {"uevent", "PCI_SLOT_NAME=" + address}});
    if (!device.vpd.empty()) write_attributes(directory, {{"vpd", vital_product_data(device.vpd)}});
    make_link(directory / "subsystem", root_ / "bus/pci");
    make_link(root_ / "bus/pci/devices" / address, directory);
}

void Sysfs::add_sf(const DeviceSpec& device) const {
    const Path directory = directory_of(device);
    // A real SF's modalias is auxiliary:mlx5_core.sf, and libibverbs finds its provider by netlink.
    // Without netlink it needs a PCI one.
    write_attributes(directory,
                     {{"sfnum", std::to_string(device.number)}, {"modalias", modalias(device)}});
    make_link(directory / "subsystem", root_ / "bus/auxiliary");
    make_link(root_ / "bus/auxiliary/devices" / device.address, directory);
}

void Sysfs::add_bond(const DeviceSpec& device) const {
    const Path bond = root_ / "devices/virtual/net" / device.bond;
    const std::string peer_netdev = device.netdev + "b";
    write_attributes(bond, {{"ifindex", std::to_string(device.ifindex() + 1)}, {"type", "1"}});
    write_attributes(bond / "bonding", {{"slaves", device.netdev + " " + peer_netdev}});
    make_link(root_ / "class/net" / device.bond, bond);

    const Path peer = pci_directory(device, device.bond_peer);
    add_pci(device, device.bond_peer);
    make_link(peer / "driver", driver_directory(device));
    add_netdev(device, peer, peer_netdev, device.ifindex() + 2);
}

void Sysfs::add_to_class(const std::string& name, const Path& directory, const Path& parent) const {
    make_link(directory / "device", parent);
    make_link(directory / "subsystem", root_ / "class" / name);
    make_link(root_ / "class" / name / directory.filename(), directory);
}

Path Sysfs::add_netdev(const DeviceSpec& device, const Path& parent, const std::string& name,
                       uint32_t ifindex) const {
    Path directory = parent / "net" / name;
    write_attributes(directory, {{"ifindex", std::to_string(ifindex)},
                                 {"type", device.ethernet ? "1" : "32"},
                                 {"dev_port", "0"}});
    if (!device.bond.empty()) {
        make_link(directory / "master", root_ / "devices/virtual/net" / device.bond);
    }
    add_to_class("net", directory, parent);
    return directory;
}

// Each class link is made last, so that whoever finds it finds everything behind it.
void Sysfs::bind(const DeviceSpec& device, const Binding& binding) const {
    const Path parent = directory_of(device);
    make_link(parent / "driver", driver_directory(device));
    make_link(driver_directory(device) / device.address, parent);
    add_netdev(device, parent, device.netdev, device.ifindex());

    const Path rdma = parent / "infiniband" / binding.name;
    write_attributes(rdma, {{"node_type", "1: CA"},
                            {"node_guid", format_guid(device.guid())},
                            {"sys_image_guid", format_guid(device.guid())},
                            {"node_desc", "simulated ConnectX"},
                            {"fw_ver", device.firmware},
                            {"hca_type", "MT" + std::to_string(device.device_id)},
                            {"board_id", "SIMULATED"}});
    for (uint32_t number = 1; device.has_port(number); ++number) {
        const Path port = rdma / "ports" / std::to_string(number);
        write_attributes(port, {{"link_layer", device.ethernet ? "Ethernet" : "InfiniBand"},
                                {"rate", "100 Gb/sec (4X EDR)"},
                                {"lid", printed("0x%x", device.lid())},
                                {"sm_lid", device.ethernet ? "0x0" : "0x1"}});
        write_attributes(port / "pkeys", {{"0", "0xffff"}});
        write_gids(port, device);
    }
    show_ports(device, binding);
    add_to_class("infiniband", rdma, parent);

    const Path verbs = parent / "infiniband_verbs" / uverbs_name(binding);
    const dev_t number = node_number(binding.uverbs);
    write_attributes(verbs, {{"abi_version", "1"},
                             {"ibdev", binding.name},
                             {"dev", printed("%u:%u", major(number), minor(number))}});
    add_to_class("infiniband_verbs", verbs, parent);
}

void Sysfs::unbind(const DeviceSpec& device, const Binding& binding) const {
    const Path parent = directory_of(device);
    for (const Path& path :
         {root_ / "class/infiniband_verbs" / uverbs_name(binding), parent / "infiniband_verbs",
          root_ / "class/infiniband" / binding.name, parent / "infiniband",
          root_ / "class/net" / device.netdev, parent / "net",
          driver_directory(device) / device.address, parent / "driver"}) {
        fs::remove_all(path);
    }
}

void Sysfs::show_ports(const DeviceSpec& device, const Binding& binding) const {
    const char* down = device.ethernet ? "3: Disabled" : "2: Polling";
    const Path ports = directory_of(device) / "infiniband" / binding.name / "ports";
    for (uint32_t number = 1; device.has_port(number); ++number) {
        const bool up = binding.ports_up[number - 1];
        write_attributes(ports / std::to_string(number), {{"phys_state", up ? "5: LinkUp" : down},
                                                          {"state", up ? "4: ACTIVE" : "1: DOWN"}});
    }
    write_attributes(directory_of(device) / "net" / device.netdev,
                     {{"operstate", binding.ports_up[0] ? "up" : "down"}});
}

}  // namespace verbshare::sim
