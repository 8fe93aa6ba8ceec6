#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "base/fd.h"
#include "plugin/allocation/grant_tracker.h"
#include "proto/placement.h"

namespace verbshare::plugin {

inline constexpr const char* kKubeletCheckpoint = "kubelet_internal_checkpoint";

// What the container that the kubelet is admitting has been given so far.
//
// The kubelet's calls name no container, and a container's resources come in any order. But it
// admits one container at a time, and replaces its checkpoint file after each. So calls that find
// the same file there are for the same container. The file is never read.
//
// Any thread may use it.
class Admission {
public:
    explicit Admission(const Path& device_plugin_dir)
        : checkpoint_path_(device_plugin_dir / kKubeletCheckpoint) {}

    // Call it before Allocate answers.
    void note_allocated(const std::string& resource, const std::vector<Unit>& units);
    // Where the container that now asks for `resource` has units of `sibling`, if it has any yet.
    std::set<std::string> devices_of(const std::string& sibling, const std::string& resource) const;

private:
    bool is_same_container(const std::string& resource) const;

    const Path checkpoint_path_;
    mutable std::mutex mutex_;  // for those below
    Fd checkpoint_;             // kept open, so that no later file gets its inode number
    std::map<std::string, std::set<std::string>> devices_;  // by resource
};

// For a container that has units of `sibling` on `devices`, or may still ask for some.
SiblingHints sibling_hints(const pb::Resource& sibling, const std::set<std::string>& devices,
                           const GrantTracker::Usage& usage);

}  // namespace verbshare::plugin
