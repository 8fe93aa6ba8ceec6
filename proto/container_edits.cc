#include "proto/container_edits.h"

#include <algorithm>
#include <utility>

#include "proto/placement.h"
#include "wire/protocol.h"

namespace verbshare {
namespace {

constexpr const char* kNodeDirectory = "/dev/infiniband/";
constexpr const char* kPreloadList = "/etc/ld.so.preload";

void add_mount(ContainerEdits& edits, std::string host_path, std::string container_path,
               bool read_only) {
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
void add_node(ContainerEdits& edits, const std::string& name, const Path& stand_in) {
    if (name.empty()) return;
    if (!stand_in.empty()) return add_mount(edits, stand_in, kNodeDirectory + name, true);
    v1beta1::DeviceSpec& node = *edits.add_devices();
    node.set_container_path(kNodeDirectory + name);
    node.set_host_path(node.container_path());
    node.set_permissions("rw");
}

}  // namespace

ContainerEdits container_edits(const pb::Resource& resource, const std::vector<Unit>& units,
                               const Path& grant, const Path& pod_files, std::string_view name) {
    if (name.empty()) name = short_resource_name(resource.name());
    ContainerEdits edits;
    add_mount(edits, grant, std::string(wire::kGrantsDirectory).append("/").append(name), true);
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

}  // namespace verbshare
