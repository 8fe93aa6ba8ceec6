#include "agent/discovery/selection.h"

#include <fmt/core.h>

#include <algorithm>

namespace verbshare {
namespace {

using Words = std::vector<std::string>;

std::string listed(const Words& words) {
    constexpr size_t kMaxListed = 4;
    std::string list;
    for (size_t index = 0; index < std::min(words.size(), kMaxListed); ++index) {
        list.append(index == 0 ? "" : ", ").append(words[index]);
    }
    return words.size() > kMaxListed ? list + ", ..." : list;
}

std::string rejection(std::string_view key, const Words& wanted, const Words& actual) {
    const std::string has = listed(actual);
    return fmt::format("{} is [{}], and the device has {}", key, listed(wanted),
                       has.empty() ? "none" : has);
}

// A VF that was passed into a virtual machine has no parent to be seen, and looks like a PF.
const Words& pf_interfaces(const DeviceInfo& device) {
    return device.function == "pf" ? device.interfaces : device.parent_interfaces;
}

bool matches(const PfName& name, const DeviceInfo& device) {
    if (std::ranges::count(pf_interfaces(device), name.interface) == 0) return false;
    return name.ranges.empty() || std::ranges::any_of(name.ranges, [&](const IndexRange& range) {
               return device.index && range.first <= *device.index && *device.index <= range.last;
           });
}

std::optional<std::string> check_pf_names(const std::vector<PfName>& names,
                                          const DeviceInfo& device) {
    if (names.empty()) return std::nullopt;
    Words wanted;
    for (const PfName& name : names) {
        if (matches(name, device)) return std::nullopt;
        wanted.push_back(format_pf_name(name));
    }
    Words actual = pf_interfaces(device);
    for (std::string& interface : actual) {
        if (device.index) interface += fmt::format("#{}", *device.index);
    }
    return rejection("pfNames", wanted, actual);
}

// Why the first key that rejects the device does so.
std::optional<std::string> check(const Selectors& selectors, const DeviceInfo& device) {
    struct Key {
        std::string_view name;
        const Words& wanted;
        Words actual;
    };
    const std::array<Key, 7> keys{{
        {"functionTypes", selectors.function_types, {device.function}},
        {"vendors", selectors.vendors, {device.vendor}},
        {"deviceIDs", selectors.device_ids, {device.device_id}},
        {"drivers", selectors.drivers, {device.driver}},
        {"ifNames", selectors.if_names, device.interfaces},
        {"linkTypes", selectors.link_types, {device.link_type}},
        {"pciAddresses",
         selectors.pci_addresses,
         {device.function == "sf" ? device.parent_address : device.address}},
    }};
    for (const auto& [name, wanted, actual] : keys) {
        if (!wanted.empty() && std::ranges::find_first_of(wanted, actual) == wanted.end()) {
            return rejection(name, wanted, actual);
        }
    }
    return check_pf_names(selectors.pf_names, device);
}

bool names_its_devices(const Selectors& selectors) {
    return !selectors.pci_addresses.empty() || !selectors.if_names.empty() ||
           !selectors.pf_names.empty();
}

// Not an Error, which could not hold the reasons of 64 pools.
Selection no_pool(const std::string& cause, const char* fix = "") {
    Selection none;
    none.reason.set_code(ENODEV);
    none.reason.set_cause(cause);
    none.reason.set_fix(fix);
    return none;
}

}  // namespace

Selection select_pool(const Config& config, const DeviceInfo& device) {
    if (!device.mlx5) {
        return no_pool(device.driver.empty()
                           ? "not an mlx5 device"
                           : fmt::format("not an mlx5 device: its driver is {}", device.driver));
    }
    if (device.node.empty()) return no_pool("it has no uverbs node", "run `modprobe ib_uverbs`");
    if (config.pools.empty()) return no_pool("the config has no pools", "add one");
    std::string reason;
    const PoolConfig* passed_over = nullptr;
    for (const PoolConfig& pool : config.pools) {
        if (const auto rejected = check(pool.selectors, device)) {
            reason +=
                fmt::format("{}pool {}: {}", reason.empty() ? "" : "; ", pool.name, *rejected);
        } else if (device.nvswitch_bridge != true || names_its_devices(pool.selectors)) {
            return {.pool = &pool, .passed_over = passed_over};
        } else if (passed_over == nullptr) {
            passed_over = &pool;
        }
    }
    if (passed_over == nullptr) return no_pool(reason);
    Selection none = no_pool("it is an NVSwitch management bridge, which leads to no other node",
                             "to offer it all the same, name it in a pool's pciAddresses");
    none.passed_over = passed_over;
    return none;
}

std::vector<Error> pool_warnings(const PoolConfig& pool,
                                 const std::vector<const DeviceInfo*>& devices) {
    Words infiniband;
    Words ether;
    for (const DeviceInfo* device : devices) {
        if (device->link_type == "infiniband") infiniband.push_back(device->address);
        if (device->link_type == "ether") ether.push_back(device->address);
    }
    const bool pods_choose =
        pool.dra || (pool.placement == pb::PLACEMENT_PER_DEVICE && !pool.bundle);
    if (infiniband.empty() || ether.empty() || pods_choose) return {};
    return {fail(EINVAL, "pool ", pool.name, " mixes InfiniBand (", listed(infiniband),
                 ") and Ethernet (", listed(ether),
                 "), so two pods may get NICs that cannot reach each other")
                .with_fix("give each fabric a pool of its own, with the selector linkTypes")};
}

}  // namespace verbshare
