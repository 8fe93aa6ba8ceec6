#include "agent/state/selinux.h"

#include <sys/xattr.h>

#include <array>

#include "base/host/log.h"

namespace verbshare {
namespace {

constexpr const char* kLabelAttribute = "security.selinux";
constexpr std::string_view kContainerFile = "system_u:object_r:container_file_t:s0";

// The directory comes last, so that a tree which was left half done is done again.
bool label_tree(const Path& path) {
    std::error_code ignored;
    for (const std::string& name : std::filesystem::is_symlink(path, ignored)
                                       ? std::vector<std::string>()
                                       : list_directory(path)) {
        if (!label_tree(path / name)) return false;
    }
    const std::string label(kContainerFile);
    return lsetxattr(path.c_str(), kLabelAttribute, label.c_str(), label.size() + 1, 0) == 0;
}

}  // namespace

void label_for_containers(const Path& directory) {
    std::array<char, 4096> label{};
    if (lgetxattr(directory.c_str(), kLabelAttribute, label.data(), label.size() - 1) <= 0 ||
        label.data() == kContainerFile || label_tree(directory)) {
        return;
    }
    // The policy may be permissive, or the containers unconfined, so pods are not held back.
    static bool warned = false;
    if (std::exchange(warned, true)) return;
    log::warn("cannot label files for SELinux",
              {{"error", describe_errno(errno)}, {"fix", "run the agent privileged, as spc_t"}});
}

}  // namespace verbshare
