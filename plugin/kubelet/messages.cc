#include "plugin/kubelet/messages.h"

#include <algorithm>

#include "base/host/log.h"
#include "plugin/allocation/inventory.h"

namespace verbshare::plugin {
namespace {

std::map<std::string, std::vector<Unit>> units_of(const v1::ContainerResources& container) {
    std::map<std::string, std::vector<Unit>> by_resource;
    for (const v1::ContainerDevices& devices : container.devices()) {
        for (const std::string& id : devices.device_ids()) {
            auto unit = parse_unit(id);
            if (unit && (unit->kind == pb::UNIT_KIND_BUNDLE ||
                         devices.resource_name().ends_with(kind_name(unit->kind)))) {
                by_resource[devices.resource_name()].push_back(std::move(*unit));
            }
        }
    }
    for (auto& [resource, units] : by_resource) {
        std::ranges::sort(units);
        units.erase(std::unique(units.begin(), units.end()), units.end());
    }
    return by_resource;
}

}  // namespace

v1beta1::ListAndWatchResponse list_units(const pb::Inventory& inventory, const std::string& name) {
    v1beta1::ListAndWatchResponse list;
    const pb::Resource* resource = find_resource(inventory, name);
    if (resource == nullptr) return list;
    size_t size_if_unhealthy = 0;
    for (const pb::Offer& offer : resource->offers()) {
        v1beta1::Device device;
        if (offer.numa_node() >= 0)
            device.mutable_topology()->add_nodes()->set_id(offer.numa_node());
        for (uint32_t index = 0; index < offer.units(); ++index) {
            device.set_id(unit_id(offer.address(), resource->kind(), index));
            device.set_health("Unhealthy");
            size_if_unhealthy += device.ByteSizeLong() + 2;  // with its tag and length
            if (size_if_unhealthy > kMaxListSize) {
                log::error("list cut to the kubelet's 4 MiB; lower the pool's units, or split it",
                           {{"resource", name}, {"listed", std::to_string(list.devices_size())}});
                return list;
            }
            if (inventory.broken().empty() && !std::ranges::binary_search(offer.unhealthy(), index))
                device.set_health("Healthy");
            *list.add_devices() = device;
        }
    }
    return list;
}

Owners owners_in(const v1::ListPodResourcesResponse& pods, Clock::time_point asked) {
    Owners owners{.asked = asked};
    for (const v1::PodResources& pod : pods.pod_resources()) {
        const size_t before = owners.containers.size();
        for (const v1::ContainerResources& container : pod.containers()) {
            Owner owner{.units = units_of(container)};
            if (owner.units.empty()) continue;
            owner.container.set_namespace_(pod.namespace_());
            owner.container.set_pod(pod.name());
            owner.container.set_name(container.name());
            owners.containers.push_back(std::move(owner));
        }
        if (owners.containers.size() == before) {
            owners.pods_without_units.insert({pod.namespace_(), pod.name()});
        }
    }
    return owners;
}

}  // namespace verbshare::plugin
