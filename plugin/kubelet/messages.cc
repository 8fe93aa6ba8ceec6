#include "plugin/kubelet/messages.h"

#include <algorithm>

#include "base/host/log.h"
#include "plugin/allocation/inventory.h"
#include "wire/protocol.h"

namespace verbshare::plugin {
namespace {

constexpr const char* kNodeDirectory = "/dev/infiniband/";
constexpr const char* kPreloadList = "/etc/ld.so.preload";

void add_mount(v1beta1::ContainerAllocateResponse& edits, std::string host_path,
               std::string container_path, bool read_only) {
    v1beta1::Mount& mount = *edits.add_mounts();
    mount.set_host_path(std::move(host_path));
    mount.set_container_path(std::move(container_path));
    mount.set_read_only(read_only);
}

// A pod with a user namespace has all its mounts ID-mapped, which /dev/null's file system refuses.
Path stand_in_of(const Path& pod_files) {
    std::error_code ignored;
    const Path own = pod_files / "stand-in";
    return !pod_files.empty() && is_character_file(own, ignored) ? own : "/dev/null";
}

// With no stand-in, the node is the real one. A stand-in is a mount: as a device it would stop a
// privileged container on CRI-O, and one with a user namespace.
void add_node(v1beta1::ContainerAllocateResponse& edits, const std::string& name,
              const Path& stand_in) {
    if (name.empty()) return;
    if (!stand_in.empty()) return add_mount(edits, stand_in, kNodeDirectory + name, true);
    v1beta1::DeviceSpec& node = *edits.add_devices();
    node.set_container_path(kNodeDirectory + name);
    node.set_host_path(node.container_path());
    node.set_permissions("rw");
}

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

v1beta1::ContainerAllocateResponse container_edits(const pb::Resource& resource,
                                                   const std::vector<Unit>& units,
                                                   const Path& grant, const Path& pod_files) {
    v1beta1::ContainerAllocateResponse edits;
    add_mount(edits, grant,
              std::string(wire::kGrantsDirectory) + "/" +
                  std::string(short_resource_name(resource.name())),
              true);
    if (!pod_files.empty()) {
        add_mount(edits, pod_files.native() + "/bin", "/run/verbshare/bin", true);
        add_mount(edits, pod_files.native() + "/lib", "/run/verbshare/lib", true);
        // A pool may mount a list of its own there.
        if (resource.preload() &&
            std::ranges::count(resource.mounts(), kPreloadList, &pb::Mount::container_path) == 0) {
            add_mount(edits, pod_files / "ld.so.preload", kPreloadList, true);
        }
    }
    for (const pb::Mount& mount : resource.mounts()) {
        add_mount(edits, mount.host_path(), mount.container_path(), mount.read_only());
    }
    for (const pb::Variable& variable : resource.env()) {
        (*edits.mutable_envs())[variable.name()] = variable.value();
    }
    const Path stand_in = resource.real_device_node() ? Path() : stand_in_of(pod_files);
    std::string_view previous;
    for (const Unit& unit : units) {
        if (std::exchange(previous, unit.address) == unit.address) continue;
        add_node(edits, find_offer(resource, unit.address)->node(), stand_in);
    }
    for (const pb::Bundle::Device& device : resource.bundle().devices()) {
        add_node(edits, device.node(), stand_in);
    }
    for (const std::string& name : resource.cdi_devices()) {
        edits.add_cdi_devices()->set_name(name);
    }
    if (resource.rdma_cm()) add_node(edits, "rdma_cm", {});
    return edits;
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
