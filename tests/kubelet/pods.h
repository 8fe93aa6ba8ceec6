#pragma once

#include <map>
#include <random>
#include <string>
#include <vector>

#include "tests/kubelet/kubelet.h"

namespace verbshare::test {

struct Container {
    std::string name = "main";
    // Allocated in this order. The real kubelet's order is not stable.
    std::vector<std::pair<std::string, int>> limits;
    // Later containers reuse its IDs, and PodResources does not list it. A sidecar is not one.
    bool init = false;

    // Set by admission.
    std::map<std::string, Ids> ids;            // by resource
    v1beta1::ContainerAllocateResponse edits;  // of all its resources

    // The host directory that is mounted at `container_path`, or empty.
    Path mounted_at(const std::string& container_path) const;
};

struct Pod {
    std::string name;
    std::vector<Container> containers;
    std::string namespace_name = "default";
};

// The kubelet's bookkeeping: who has which IDs. It outlives the kubelet's restarts, as the real
// checkpoint does. For one thread, but for start().
class Pods {
public:
    explicit Pods(Kubelet& kubelet) : kubelet_(kubelet) {}

    // Calls GetPreferredAllocation and Allocate for each container and resource. ENOSPC for a pod
    // that would stay Pending; EPROTO if two responses for one container disagree.
    Result<Pod> admit(Pod pod);
    // Calls PreStartContainer for each resource.
    Result<> start(const Container& container) const;
    // Frees the pod's IDs. No plugin is told.
    void remove(const std::string& pod);

private:
    Result<> admit_containers(Pod& pod);
    Result<Ids> choose(const std::string& resource, size_t count, const Ids& reusable);
    void publish();

    Kubelet& kubelet_;
    std::map<std::string, Pod> pods_;
    std::mt19937 random_;
};

// Stands in for the runtime's mounts: makes `directory` look like the container's
// /run/verbshare/grants, and returns the environment that points a process there.
std::map<std::string, std::string> enter(const Container& container, const Path& directory);

}  // namespace verbshare::test
