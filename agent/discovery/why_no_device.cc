#include <algorithm>

#include "agent/discovery/scan.h"
#include "agent/discovery/sysfs.h"

namespace verbshare {
namespace {

using namespace sysfs;

struct Nic {
    std::string address;
    std::string driver;
};

// The same vendor makes the bridges and DMA engines of a BlueField, so the class counts too.
std::vector<Nic> mellanox_nics(const Path& functions) {
    std::vector<Nic> nics;
    for (const std::string& address : list_directory(functions)) {
        const Path function = functions / address;
        if (attribute(function / "vendor") != "0x15b3") continue;
        const std::string pci_class = attribute(function / "class");
        if (pci_class.empty() || pci_class.starts_with("0x02") || pci_class.starts_with("0x0c06")) {
            nics.push_back({printable(address), link_name(function / "driver")});
        }
    }
    return nics;
}

Error why_no_rdma_device(const Path& sysfs, const Nic& nic) {
    if (!present(sysfs / "module/mlx5_ib")) {
        return fail(ENODEV, nic.address, " has no RDMA device, since mlx5_ib is not loaded")
            .with_fix("run `modprobe mlx5_ib`");
    }
    if (exclusive_netns_mode(sysfs)) {
        return fail(ENODEV, "the RDMA device of ", nic.address,
                    " may be in another network namespace")
            .with_fix("move it back, and run `rdma system set netns shared`");
    }
    return fail(ENODEV, "mlx5_ib made no RDMA device for ", nic.address)
        .with_fix(
            "see dmesg, and check enable_rdma and enable_roce in `devlink dev param show pci/",
            nic.address, "`");
}

}  // namespace

std::optional<Error> why_no_device(const Path& sysfs, std::vector<DeviceInfo> devices) {
    std::erase_if(devices, [](const DeviceInfo& device) { return !device.mlx5; });
    if (std::ranges::any_of(devices, [](const auto& device) { return !device.node.empty(); })) {
        return std::nullopt;
    }
    if (!devices.empty()) {
        return fail(ENODEV, devices.front().name,
                    " has no uverbs node, since ib_uverbs is not loaded")
            .with_fix("run `modprobe ib_uverbs`");
    }
    if (!present(sysfs / "class")) {
        return fail(ENOENT, printable(sysfs), " is not a sysfs")
            .with_fix("mount the host's /sys there, or change --sysfs");
    }

    const std::vector<Nic> nics = mellanox_nics(sysfs / "bus/pci/devices");
    if (const auto nic = std::ranges::find(nics, "mlx5_core", &Nic::driver); nic != nics.end()) {
        return why_no_rdma_device(sysfs, *nic);
    }
    if (const auto nic = std::ranges::find(nics, "", &Nic::driver); nic != nics.end()) {
        return fail(ENODEV, "the NIC at ", nic->address, " has no driver")
            .with_fix(
                "run `modprobe mlx5_ib`, or bind it to mlx5_core, and see dmesg if that fails");
    }
    if (!nics.empty()) {
        return fail(ENXIO, "the NIC at ", nics.front().address, " is driven by ",
                    nics.front().driver)
            .with_fix("verbshare needs a ConnectX-4 or later that is bound to mlx5_core");
    }
    return fail(ENXIO, "no mlx5 NIC (ConnectX-4 or later, or BlueField) is in this machine")
        .with_fix("use a machine that has one, or simulate one with `verbshare-sim -- COMMAND`");
}

}  // namespace verbshare
