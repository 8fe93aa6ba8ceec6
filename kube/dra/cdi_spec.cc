#include "kube/dra/cdi_spec.h"

#include <google/protobuf/util/json_util.h>
#include <unistd.h>

namespace verbshare::kube {

constexpr const char* kCdiFix =
    "make --cdi-dir writable, or restart verbshare-kube if it was removed";

CdiSpec::CdiSpec(const Path& directory, const std::string& claim_uid)
    : path_(directory / ("verbshare-claim-" + claim_uid + ".json")) {
    spec_.set_cdi_version("0.5.0");  // the oldest in which a device's name may start with a digit
    spec_.set_kind("verbshare/claim");
}

std::vector<std::string> CdiSpec::add(const std::string& name, const ContainerEdits& edits) {
    cdi::Spec::Device& device = *spec_.add_devices();
    device.set_name(name);
    cdi::Spec::Edits& out = *device.mutable_container_edits();
    for (const auto& [variable, value] : edits.envs()) {
        out.add_env()->append(variable).append("=").append(value);
    }
    for (const v1beta1::DeviceSpec& node : edits.devices()) {
        cdi::Spec::DeviceNode& added = *out.add_device_nodes();
        added.set_path(node.host_path());
        added.set_permissions(node.permissions());
    }
    for (const v1beta1::Mount& mount : edits.mounts()) {
        cdi::Spec::Mount& added = *out.add_mounts();
        added.set_host_path(mount.host_path());
        added.set_container_path(mount.container_path());
        // As a runtime mounts what a device plugin names.
        added.set_type("bind");
        for (const char* option : {"rbind", "rprivate", mount.read_only() ? "ro" : "rw"}) {
            added.add_options(option);
        }
    }
    std::vector<std::string> devices{spec_.kind() + "=" + name};
    for (const v1beta1::CDIDevice& other : edits.cdi_devices()) {
        devices.push_back(other.name());
    }
    return devices;
}

Result<> CdiSpec::write() const {
    std::string json;
    if (!google::protobuf::util::MessageToJsonString(spec_, &json).ok())
        return fail(EINVAL, "the CDI spec cannot be written as JSON");
    // It has the grants' whole names.
    const Result<> written = replace_file(path_, json, 0600);
    return written ? written : written.error().with_fix(kCdiFix);
}

Result<> CdiSpec::remove() const {
    // What replace_file leaves if it is killed.
    unlink((path_.parent_path() / ("." + path_.filename().native() + ".new")).c_str());
    if (unlink(path_.c_str()) == 0 || errno == ENOENT) return {};
    return fail_errno("cannot remove ", path_).with_fix(kCdiFix);
}

}  // namespace verbshare::kube
