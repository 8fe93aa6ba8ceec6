#include "agent/memlock/memlock_hook.h"

#include <algorithm>
#include <ctime>

#include "agent/memlock/cdi_spec.h"
#include "base/host/file_id.h"
#include "base/host/log.h"
#include "base/host/number.h"
#include "proto/problem.h"

namespace verbshare {
namespace {

constexpr size_t kMaxHookSize = 64 << 20;
constexpr mode_t kHookMode = 0500;

int64_t nanos_of(const timespec& time) {
    return time.tv_sec * int64_t{1000000000} + time.tv_nsec;
}

bool lies_within(const Path& inner, const Path& outer) {
    std::error_code ignored;
    const Path resolved = std::filesystem::weakly_canonical(outer, ignored);
    return std::ranges::mismatch(resolved, std::filesystem::weakly_canonical(inner, ignored)).in1 ==
           resolved.end();
}

// Whoever can write either directory can run a program as root on the node.
Result<> make_guarded_directory(const Path& path, const Path& state_dir) {
    if (lies_within(path, state_dir)) {
        return fail(EINVAL, path, " is in the state directory, which the plugin can write")
            .with_fix("choose a directory outside it");
    }
    if (is_missing(path)) {
        if (auto made = make_directory(path, 0755); !made) return made;
    }
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) return fail_errno("cannot find ", path);
    if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
        return fail(EPERM, "another user can write ", path)
            .with_fix("give it to the agent's user, with mode 755");
    }
    return {};
}

bool has_content(const Path& path, const std::string& content) {
    const auto found = read_file(path, content.size());
    return found && *found == content;
}

// When the pool's youngest grant whose container has certainly run was written.
std::optional<int64_t> last_grant_that_ran(const std::string& pool, const Grants& grants) {
    std::optional<int64_t> last;
    for (const GrantPtr& grant : grants) {
        if (grant->pool != pool || !grant->opened || !grant->run.empty()) continue;
        struct stat record {};
        if (fstat(grant->records.all().front()->get(), &record) == 0)
            last = std::max(last.value_or(0), nanos_of(record.st_mtim));
    }
    return last;
}

Error hook_failure(int code) {
    if (code == EPERM) {
        return fail(code, "the hook could raise a container's limit only to the runtime's hard one")
            .with_fix("let the container runtime keep CAP_SYS_RESOURCE");
    }
    return fail(code, "the hook could not raise a container's limit: ", describe_errno(code))
        .with_fix("use runc or crun for these pods");
}

}  // namespace

MemlockHook::MemlockHook(const Config& config, Paths paths) : paths_(std::move(paths)) {
    for (const PoolConfig& pool : config.pools) {
        if (!pool.memlock) continue;
        limit_of_pool_[pool.name] = *pool.memlock;
        limits_.insert(*pool.memlock);
    }
    mend();
}

void MemlockHook::mend() {
    if (limit_of_pool_.empty()) return;
    Result<> installed = install();
    if (!installed && installed.error().fix().empty()) {
        installed = installed.error().with_fix(
            "make --hook-dir and --cdi-dir writable, or restart the agent if one was removed");
    }
    if (!installed && installed_)
        log::warn("no memlock hook", {{"error", installed.error().message.view()}});
    if (installed && !installed_) log::info("memlock hook installed");
    installed_ = installed;
}

Result<> MemlockHook::install() {
    if (paths_.hook_dir.empty() || paths_.cdi_dir.empty()) {
        return fail(EINVAL, "the agent has no directories for it")
            .with_fix("start the agent with --hook-dir and --cdi-dir");
    }
    const Path records = paths_.hook_dir / "limits";
    for (const Path& directory : {paths_.hook_dir, records, paths_.cdi_dir}) {
        if (auto made = make_guarded_directory(directory, paths_.state_dir); !made) return made;
    }
    if (auto copied = install_program(); !copied) return copied;
    for (const std::string& name : list_directory(records)) {
        if (const auto limit = parse_number<uint64_t>(name)) limits_.insert(*limit);
    }
    for (const uint64_t limit : limits_) {
        if (auto written = install_spec(limit); !written) return written;
    }
    return {};
}

// Its path is the same in every release, so that earlier specs go on working.
Result<> MemlockHook::install_program() {
    const Path program = paths_.hook_dir / kProgram;
    struct stat status {};
    const bool is_there = lstat(program.c_str(), &status) == 0 &&
                          status.st_mode == (S_IFREG | kHookMode) && status.st_uid == geteuid();
    if (is_there && program_checked_ == nanos_of(status.st_ctim)) return {};

    const auto bytes = read_file(paths_.source, kMaxHookSize);
    if (!bytes) return bytes.error().with_fix("install ", kProgram, " beside verbshare-agent");
    if (is_there && has_content(program, *bytes)) {
        program_checked_ = nanos_of(status.st_ctim);
    } else if (auto written = replace_file(program, *bytes, kHookMode); !written) {
        return written;
    }
    if (access(program.c_str(), X_OK) == 0) return {};
    program_checked_.reset();
    return fail_errno("cannot run ", program)
        .with_fix("choose a --hook-dir on a file system without noexec");
}

Result<> MemlockHook::install_spec(uint64_t limit) const {
    if (is_missing(outcome_file(limit))) {
        if (auto made = replace_file(outcome_file(limit), "", 0600); !made) return made;
    }
    const Path path = paths_.cdi_dir / cdi::spec_file_name(limit);
    const std::string text = cdi::spec_text(limit, paths_.hook_dir / kProgram, outcome_file(limit));
    return has_content(path, text) ? Result<>() : replace_file(path, text, 0644);
}

Path MemlockHook::outcome_file(uint64_t limit) const {
    return paths_.hook_dir / "limits" / std::to_string(limit);
}

void MemlockHook::offer(pb::Inventory& inventory) {
    if (!installed_) return offered_since_.reset();
    for (auto* resources : {inventory.mutable_resources(), inventory.mutable_claimable()}) {
        for (pb::Resource& resource : *resources) {
            const auto limit = limit_of_pool_.find(resource.pool());
            if (limit != limit_of_pool_.end())
                resource.add_cdi_devices(cdi::device_name(limit->second));
        }
    }
    timespec now{};
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    if (!offered_since_) offered_since_ = nanos_of(now);
}

// A runtime without CDI ignores the device and tells nobody. It shows only when a container that
// was given the device has run, and the hook has not.
Result<bool> MemlockHook::has_worked(const std::string& pool, const Grants& grants) const {
    if (!installed_) return installed_.error().within("the hook is not installed");
    const Path path = outcome_file(limit_of_pool_.at(pool));
    const auto text = read_file(path, 16);
    const int code = text ? parse_number<int>(*text).value_or(-1) : -1;
    const bool has_run = code >= 0;
    struct stat status {};
    const FileTime last_run =
        has_run && stat(path.c_str(), &status) == 0 ? nanos_of(status.st_mtim) : 0;

    const auto allocated = last_grant_that_ran(pool, grants);
    if (allocated && offered_since_ && *allocated >= *offered_since_ && *allocated > last_run) {
        return fail(ENOTSUP, "CDI is off: the runtime started a container without the hook")
            .with_fix("set enable_cdi = true in containerd 1.7 or later, with ", paths_.cdi_dir,
                      " among its cdi_spec_dirs");
    }
    if (code > 0) return hook_failure(code);
    return has_run;
}

void MemlockHook::describe(pb::Status& status, const Grants& grants) const {
    for (pb::PoolStatus& pool : *status.mutable_pools()) {
        const auto limit = limit_of_pool_.find(pool.name());
        if (limit == limit_of_pool_.end()) continue;
        pool.set_memlock_bytes(
            limit->second == kUnlimitedMemlock ? -1 : static_cast<int64_t>(limit->second));
        const Result<bool> worked = has_worked(pool.name(), grants);
        pool.set_memlock_raised(worked && *worked);
        if (!worked) *status.mutable_memlock_hook() = problem_of(worked.error());
    }
}

}  // namespace verbshare
