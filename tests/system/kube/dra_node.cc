#include "tests/system/kube/dra_node.h"

#include <google/protobuf/util/json_util.h>

#include <set>

#include "kube/api.pb.h"
#include "kube/dra/cdi.pb.h"

namespace verbshare::test {
namespace {

// False if the file has gone.
bool read_json(const Path& path, google::protobuf::Message& message) {
    const auto text = read_file(path, 1 << 20);
    if (!text) return false;
    google::protobuf::util::JsonParseOptions options;
    options.ignore_unknown_fields = true;
    if (google::protobuf::util::JsonStringToMessage(*text, &message, options).ok()) return true;
    throw std::runtime_error(path.native() + " cannot be read: " + *text);
}

// The one that no earlier driver had.
Path await_socket(Process& driver, const Path& registry) {
    const auto listens = [&] {
        const std::string log = driver.output();
        return log.find("reporting") != std::string::npos ||
               log.find("waiting for this node's other") != std::string::npos;
    };
    eventually([&] { return listens() || !driver.running(); });
    if (!listens()) throw std::runtime_error("the driver did not start:\n" + driver.output());
    static std::set<Path> known;
    for (const std::string& name : list_directory(registry)) {
        if (known.insert(registry / name).second) return registry / name;
    }
    throw std::runtime_error("the driver has no socket of its own");
}

cdi::Spec::Edits resolve(const Path& cdi_dir, const std::string& id) {
    for (const std::string& name : list_directory(cdi_dir)) {
        cdi::Spec spec;
        if (!name.ends_with(".json") || !read_json(cdi_dir / name, spec)) continue;
        for (const cdi::Spec::Device& device : spec.devices()) {
            if (spec.kind() + "=" + device.name() == id) return device.container_edits();
        }
    }
    throw std::runtime_error("unresolvable CDI device " + id);
}

}  // namespace

Driver::Driver(const Command& command, const Environment& environment, const Path& registry)
    : process(command, environment), kubelet(await_socket(process, registry)) {}

DraNode::DraNode() : KubeNode(Off{}) {
    for (const Path& directory : {account, cdi_dir, registry}) {
        must(make_directory(directory, 0700));
    }
    for (const char* file : {"token", "ca.crt"}) {
        copy_file(api.directory / file, account / file);
    }
    api.options.service_account = account;
    set_runtime("containerd://2.1.4");
}

Command DraNode::driver_command() const {
    Command command = api.kube(state());
    command.insert(command.end(),
                   {"--dra", "--cdi-dir", cdi_dir, "--plugin-registry-dir", registry});
    return command;
}

std::unique_ptr<Driver> DraNode::new_driver(const Command& options,
                                            const Environment& environment) const {
    Command command = driver_command();
    command.insert(command.end(), options.begin(), options.end());
    return std::make_unique<Driver>(command, environment, registry);
}

void DraNode::start_driver(const Command& options) {
    driver.reset();
    driver = new_driver(options);
    must(driver->kubelet.register_driver());
}

void DraNode::set_runtime(const std::string& version) const {
    api.set("node", R"({"metadata": {"name": "node-1", "uid": "node-uid"},
                        "status": {"nodeInfo": {"containerRuntimeVersion": ")" +
                        version + R"("}}})");
}

dra::Claim DraNode::add_claim(const std::string& name, const std::vector<Share>& shares,
                              const std::string& parameters) const {
    dra::Claim claim;
    claim.set_namespace_("shop");
    claim.set_name(name);
    claim.set_uid(random_name());
    Text<8191> json(R"({"metadata": {"namespace": "shop", "name": ")", name, R"(", "uid": ")",
                    claim.uid(), R"("}, "status": {"reservedFor": [{"resource": "pods", "name": ")",
                    name, R"(-pod"}], "allocation": {"devices": {"results": [)",
                    R"({"request": "gpu", "driver": "gpu.example.com", "device": "gpu-0"})");
    for (const Share& share : shares) {
        json.append(R"(, {"driver": "verbshare", "request": ")", share.request,
                    R"(", "pool": "node-1-verbshare-)", share.device, R"(", "device": ")",
                    share.device, R"(", "shareID": "share-of-)", name,
                    R"(", "consumedCapacity": {"threadDomains": ")", share.tds, R"(", "vars": ")",
                    share.vars, R"("}})");
    }
    json.append(R"(], "config": [)");
    if (!parameters.empty())
        json.append(R"({"opaque": {"driver": "verbshare", "parameters": )", parameters, "}}");
    json.append("]}}}}");
    api.set("claims/" + name, json.c_str());
    return claim;
}

Container DraNode::container_of(const Prepared& prepared, const std::string& request) const {
    std::set<std::string> ids;
    for (const dra::Device& device : prepared.devices()) {
        if (request.empty() || std::ranges::count(device.request_names(), request) > 0)
            ids.insert(device.cdi_device_ids().begin(), device.cdi_device_ids().end());
    }
    Container container;
    for (const std::string& id : ids) {
        const cdi::Spec::Edits edits = resolve(cdi_dir, id);
        for (const cdi::Spec::Mount& mount : edits.mounts()) {
            v1beta1::Mount& added = *container.edits.add_mounts();
            added.set_host_path(mount.host_path());
            added.set_container_path(mount.container_path());
        }
        for (const std::string& entry : edits.env()) {
            const size_t equals = entry.find('=');
            (*container.edits.mutable_envs())[entry.substr(0, equals)] = entry.substr(equals + 1);
        }
    }
    return container;
}

Lines DraNode::slices() const {
    Lines lines;
    for (const std::string& name : list_directory(api.directory / "slices")) {
        k8s::ResourceSlice slice;
        if (name.starts_with('.') || !read_json(api.directory / "slices" / name, slice)) continue;
        std::string& line = lines.emplace_back();
        for (const k8s::ResourceSlice::Device& device : slice.spec().devices()) {
            line += device.name() + " " + device.capacity().at("threadDomains").value() + " " +
                    device.capacity().at("vars").value();
        }
    }
    return lines;
}

testing::AssertionResult DraNode::comes_to_publish(const Lines& expected) const {
    if (eventually([&] { return slices() == expected; })) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "it publishes " << testing::PrintToString(slices());
}

}  // namespace verbshare::test
