#include "native/launcher/container.h"

#include <dirent.h>
#include <unistd.h>

#include <cctype>
#include <cstdio>
#include <cstring>
#include <memory>

#include "native/lease/grants.h"

namespace verbshare::launcher {
namespace {

// The start of the file's first line that has `text`.
std::optional<Text<255>> line_with(const char* path, const char* text) {
    FILE* file = fopen(path, "re");
    if (file == nullptr) return std::nullopt;
    std::optional<Text<255>> found;
    char* line = nullptr;
    for (size_t capacity = 0; !found && getline(&line, &capacity, file) > 0;) {
        if (strstr(line, text) != nullptr)
            found.emplace(std::string_view(line, strcspn(line, "\n")));
    }
    free(line);
    fclose(file);
    return found;
}

// It begins with the mount's ID, so two processes have the same only if they are in one container.
// Unlike a process's namespaces, it can be read by any user.
std::optional<Text<255>> grant_mount_of(const char* process) {
    return line_with(Text<PATH_MAX>("/proc/", process, "/mountinfo").c_str(),
                     Text<63>(' ', wire::kGrantsDirectory, '/').c_str());
}

std::optional<rlim_t> memlock_of(const char* process) {
    constexpr std::string_view kName = "Max locked memory";
    const auto line = line_with(Text<PATH_MAX>("/proc/", process, "/limits").c_str(), kName.data());
    if (!line) return std::nullopt;
    const char* soft = line->c_str() + kName.size();
    soft += strspn(soft, " ");
    rlim_t bytes = RLIM_INFINITY;  // stays for "unlimited"
    std::from_chars(soft, soft + strlen(soft), bytes);
    return bytes;
}

bool has_grants_directory() {
    return access(lease::default_grants_directory(), F_OK) == 0 || errno != ENOENT;
}

}  // namespace

bool is_beside_a_grant() {
    return !has_grants_directory() && grant_mount_of("1");
}

Error explain_debug_container(const Error& failure) {
    constexpr const char* kExec =
        "kubectl exec POD -c CONTAINER -- /run/verbshare/bin/verbshare doctor";
    if (failure.code != ENOENT || has_grants_directory()) return failure;
    if (is_beside_a_grant()) {
        return fail(ENOENT, "the grant is another container's, and kubectl debug does not share it")
            .with_fix("run ", kExec);
    }
    return failure.with_fix(failure.fix(), ". A container of kubectl debug cannot have one: use ",
                            kExec);
}

// It is not always PID 1, since a pod's containers may share that namespace. /proc is in PID order.
std::optional<rlim_t> first_process_memlock() {
    const auto own = grant_mount_of("self");
    const std::unique_ptr<DIR, int (*)(DIR*)> processes(own ? opendir("/proc") : nullptr, closedir);
    while (const dirent* entry = processes ? readdir(processes.get()) : nullptr) {
        if (isdigit(static_cast<unsigned char>(entry->d_name[0])) == 0) continue;
        const auto mount = grant_mount_of(entry->d_name);
        if (mount && mount->view() == own->view()) return memlock_of(entry->d_name);
    }
    return std::nullopt;
}

// AppArmor uses the same file. Only SELinux's text has a role, whose name ends so.
std::optional<Text<255>> selinux_context() {
    return line_with("/proc/self/attr/current", "_r:");
}

FirstStage first_stage() {
    if (!line_with(kPreloadList, kFirstStageName)) return FirstStage::kNotListed;
    return line_with("/proc/self/maps", kFirstStageName) ? FirstStage::kLoaded
                                                         : FirstStage::kNotLoaded;
}

}  // namespace verbshare::launcher
