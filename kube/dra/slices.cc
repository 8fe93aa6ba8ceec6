#include "kube/dra/slices.h"

#include <zlib.h>

#include <charconv>
#include <cmath>

#include "base/host/number.h"
#include "proto/unit.h"

namespace verbshare::kube {
namespace {

// A name has at most 253 characters, and a device's takes up to 63 of them.
constexpr size_t kMaxNodeNameInSlice = 160;
constexpr size_t kMaxAttributeSize = 64;

// As the API server spells it, so that a slice reads back as it was written.
std::string quantity_of(uint32_t count) {
    return count > 0 && count % 1000 == 0 ? std::to_string(count / 1000) + "k"
                                          : std::to_string(count);
}

void set_capacity(k8s::ResourceSlice::Device& device, pb::UnitKind kind, uint32_t units,
                  uint32_t by_default) {
    k8s::ResourceSlice::Capacity& capacity = (*device.mutable_capacity())[capacity_name(kind)];
    capacity.set_value(quantity_of(units));
    // With no policy, a request that leaves a capacity out would take all of it.
    k8s::ResourceSlice::Capacity::Policy& policy = *capacity.mutable_request_policy();
    policy.set_default_(quantity_of(by_default));
    // No step: the scheduler would round to it in 64 bits, so a huge request would be negative.
    policy.mutable_valid_range()->set_min("0");
}

void set_attributes(k8s::ResourceSlice::Device& device, const pb::Offer& offer,
                    const std::string& pool) {
    auto& attributes = *device.mutable_attributes();
    const auto set_text = [&](const char* name, const std::string& text) {
        attributes[name].set_text(text.size() <= kMaxAttributeSize ? text : "");
    };
    const pb::Traits& traits = offer.traits();
    if (!traits.pcie_root().empty())
        set_text("resource.kubernetes.io/pcieRoot", traits.pcie_root());
    // An SF is no PCI function.
    if (offer.address().find("-sf") == std::string::npos)
        set_text("resource.kubernetes.io/pciBusID", offer.address());
    set_text("address", offer.address());
    set_text("pool", pool);
    set_text("linkType", traits.link_type());
    set_text("model", traits.model());
    set_text("firmware", traits.firmware());
    set_text("interface", traits.interfaces().empty() ? "" : traits.interfaces(0));
    attributes["numaNode"].set_number(traits.numa_node());
    attributes["blueFlame"].set_flag(traits.blueflame());
}

}  // namespace

std::string device_name(std::string_view address) {
    std::string name = "nic-";
    for (const unsigned char c : address) {
        name += isalnum(c) != 0 ? static_cast<char>(tolower(c)) : '-';
    }
    return name;
}

std::string slice_name(const std::string& node, std::string_view address) {
    std::string prefix = node.substr(0, kMaxNodeNameInSlice);
    if (prefix != node) {
        prefix.erase(prefix.find_last_not_of(".-") + 1);
        prefix += "-" + std::to_string(
                            crc32_z(0, reinterpret_cast<const Bytef*>(node.data()), node.size()));
    }
    return prefix + "-" + kDriverName + "-" + device_name(address);
}

Slices slices_of(const pb::Inventory& inventory, const std::string& node) {
    struct Nic {
        const pb::Resource* resource;
        const pb::Offer* offer;
        uint32_t tds;
        uint32_t vars;
        bool has_tds;  // healthy or not
    };
    std::map<std::string, Nic> nics;
    for (const pb::Resource& resource : inventory.claimable()) {
        for (const pb::Offer& offer : resource.offers()) {
            // The scheduler takes off what claims have. Those of the plugin's pods are Unhealthy.
            const uint32_t healthy = offer.units() - offer.unhealthy_size();
            Nic& nic = nics.try_emplace(offer.address(), Nic{&resource, &offer}).first->second;
            (resource.kind() == pb::UNIT_KIND_VAR ? nic.vars : nic.tds) = healthy;
            nic.has_tds |= resource.kind() == pb::UNIT_KIND_TD && offer.units() > 0;
        }
    }

    Slices slices;
    for (const auto& [address, nic] : nics) {
        if (nic.tds + nic.vars == 0 || !inventory.broken().empty()) continue;
        const std::string name = slice_name(node, address);
        k8s::ResourceSlice& slice = slices[name];
        slice.set_api_version("resource.k8s.io/v1");
        slice.set_kind("ResourceSlice");
        slice.mutable_metadata()->set_name(name);
        k8s::ResourceSlice::Spec& spec = *slice.mutable_spec();
        spec.set_driver(kDriverName);
        spec.set_node_name(node);
        spec.mutable_pool()->set_name(name);
        spec.mutable_pool()->set_resource_slice_count(1);
        k8s::ResourceSlice::Device& device = *spec.add_devices();
        device.set_name(device_name(address));
        device.set_allow_multiple_allocations(true);
        set_attributes(device, *nic.offer, nic.resource->pool());
        set_capacity(device, pb::UNIT_KIND_TD, nic.tds, nic.has_tds ? 1 : 0);
        set_capacity(device, pb::UNIT_KIND_VAR, nic.vars, nic.has_tds ? 0 : 1);
    }
    return slices;
}

std::optional<uint32_t> parse_quantity(const std::string& text) {
    double number = 0;
    const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    const std::string_view suffix(rest, text.data() + text.size());
    // Any other suffix gives a fraction, or more than a device has.
    const std::map<std::string_view, double> factors{{"", 1}, {"k", 1000}, {"Ki", 1024}};
    if (error != std::errc() || !factors.contains(suffix)) return std::nullopt;
    number *= factors.at(suffix);
    const bool is_count =
        number >= 0 && number <= kMaxUnitsPerDevice && number == std::floor(number);
    return is_count ? std::optional(static_cast<uint32_t>(number)) : std::nullopt;
}

Result<> check_cdi(const std::string& runtime) {
    constexpr std::string_view kContainerd = "containerd://";
    if (runtime.starts_with("cri-o://")) return {};
    if (runtime.starts_with(kContainerd)) {
        const std::string major = runtime.substr(0, runtime.find('.')).substr(kContainerd.size());
        if (parse_number<uint32_t>(major).value_or(0) >= 2) return {};
    }
    return fail(ENOTSUP, "claims need CDI, which the runtime ", runtime.substr(0, 100),
                " does not have on by default")
        .with_fix(
            "use containerd 2 or CRI-O; or set enable_cdi = true in containerd 1.7, and then the "
            "chart's dra.runtimeHasCDI=true");
}

}  // namespace verbshare::kube
