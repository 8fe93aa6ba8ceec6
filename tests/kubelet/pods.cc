#include "tests/kubelet/pods.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "wire/protocol.h"

namespace verbshare::test {
namespace {

// The real kubelet picks one of two different values, and says so only in its log.
template <typename Entries>
Result<> merge_by_path(Entries& all, const Entries& more) {
    for (const auto& entry : more) {
        const auto same_path = [&](const auto& other) {
            return other.container_path() == entry.container_path();
        };
        const auto earlier = std::ranges::find_if(all, same_path);
        if (earlier == all.end()) {
            *all.Add() = entry;
        } else if (earlier->host_path() == "/dev/null" || entry.host_path() == "/dev/null") {
            continue;  // it stands in for the device while the agent puts its own node back
        } else if (earlier->SerializeAsString() != entry.SerializeAsString()) {
            return fail(EPROTO, "two responses disagree on ", entry.container_path());
        }
    }
    return {};
}

Result<> merge(v1beta1::ContainerAllocateResponse& all,
               const v1beta1::ContainerAllocateResponse& more) {
    for (const auto& [name, value] : more.envs()) {
        if (all.mutable_envs()->insert({name, value}).first->second != value) {
            return fail(EPROTO, "two responses disagree on ", name);
        }
    }
    if (auto merged = merge_by_path(*all.mutable_mounts(), more.mounts()); !merged) return merged;
    return merge_by_path(*all.mutable_devices(), more.devices());
}

}  // namespace

Path Container::mounted_at(const std::string& container_path) const {
    for (const v1beta1::Mount& mount : edits.mounts()) {
        if (mount.container_path() == container_path) return mount.host_path();
    }
    return {};
}

Result<Pod> Pods::admit(Pod pod) {
    const std::string name = pod.name;
    if (pods_.contains(name)) return fail(EEXIST, "there is already a pod ", name);
    Pod& admitted = pods_[name] = std::move(pod);
    publish();
    kubelet_.write_checkpoint();  // the real one has had one since the first list of IDs
    if (auto done = admit_containers(admitted); !done) {
        remove(name);
        return done.error();
    }
    return admitted;
}

Result<> Pods::admit_containers(Pod& pod) {
    std::map<std::string, std::set<std::string>> reusable;  // by resource
    for (Container& container : pod.containers) {
        for (const auto& [resource, count] : container.limits) {
            std::set<std::string>& spare = reusable[resource];
            const auto ids = choose(resource, count, {spare.begin(), spare.end()});
            if (!ids) return ids.error();
            const auto edits = kubelet_.allocate(resource, *ids);
            if (!edits) return edits.error();
            if (auto merged = merge(container.edits, *edits); !merged) return merged;
            for (const std::string& id : *ids) {
                spare.erase(id);
                if (container.init) spare.insert(id);
            }
            container.ids[resource] = *ids;
            publish();
        }
        kubelet_.write_checkpoint();
    }
    return {};
}

Result<Ids> Pods::choose(const std::string& resource, size_t count, const Ids& reusable) {
    Ids chosen = reusable;
    if (chosen.size() >= count) {
        chosen.resize(count);
        return chosen;
    }
    std::unordered_set<std::string> taken;
    for (auto& [name, pod] : pods_) {
        for (const Container& container : pod.containers) {
            const auto held = container.ids.find(resource);
            if (held != container.ids.end()) taken.insert(held->second.begin(), held->second.end());
        }
    }
    const Advertised advertised = kubelet_.advertised(resource);
    Ids available = advertised.watching ? advertised.healthy() : Ids();
    std::erase_if(available, [&](const std::string& id) { return taken.contains(id); });
    if (chosen.size() + available.size() < count) {
        return fail(ENOSPC, "insufficient ", resource, ": ", count, " requested, ",
                    available.size(), " free");
    }
    available.insert(available.end(), reusable.begin(), reusable.end());
    std::ranges::shuffle(available, random_);
    if (advertised.options.get_preferred_allocation_available()) {
        auto preferred = kubelet_.prefer(resource, available, reusable, static_cast<int>(count));
        if (!preferred) return preferred;
        std::erase_if(*preferred, [&](const std::string& id) {
            return std::ranges::find(available, id) == available.end();
        });
        available.insert(available.begin(), preferred->begin(), preferred->end());
    }
    for (auto id = available.begin(); chosen.size() < count; ++id) {
        if (std::ranges::find(chosen, *id) == chosen.end()) chosen.push_back(*id);
    }
    std::ranges::shuffle(chosen, random_);
    return chosen;
}

Result<> Pods::start(const Container& container) const {
    for (const auto& [resource, ids] : container.ids) {
        if (auto started = kubelet_.pre_start(resource, ids); !started) return started;
    }
    return {};
}

void Pods::remove(const std::string& pod) {
    pods_.erase(pod);
    publish();
}

void Pods::publish() {
    v1::ListPodResourcesResponse list;
    for (const auto& [name, pod] : pods_) {
        v1::PodResources& listed = *list.add_pod_resources();
        listed.set_name(name);
        listed.set_namespace_(pod.namespace_name);
        for (const Container& container : pod.containers) {
            if (container.init) continue;
            v1::ContainerResources& entry = *listed.add_containers();
            entry.set_name(container.name);
            for (const auto& [resource, ids] : container.ids) {
                // An entry for each ID, as the real one has for devices with a NUMA node.
                for (const std::string& id : ids) {
                    v1::ContainerDevices& devices = *entry.add_devices();
                    devices.set_resource_name(resource);
                    devices.add_device_ids(id);
                }
            }
        }
    }
    kubelet_.set_pod_list(std::move(list));
}

std::map<std::string, std::string> enter(const Container& container, const Path& directory) {
    remove_tree(directory);
    std::filesystem::create_directories(directory);
    for (const v1beta1::Mount& mount : container.edits.mounts()) {
        const Path inside = mount.container_path();
        if (inside.parent_path() != wire::kGrantsDirectory) continue;
        std::filesystem::create_symlink(mount.host_path(), directory / inside.filename());
    }
    std::map<std::string, std::string> environment(container.edits.envs().begin(),
                                                   container.edits.envs().end());
    environment[wire::kGrantsVariable] = directory;
    return environment;
}

}  // namespace verbshare::test
