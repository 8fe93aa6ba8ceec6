#include "agent/state/pod_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "agent/state/selinux.h"
#include "base/host/file_id.h"
#include "base/host/log.h"

namespace verbshare {
namespace {

namespace fs = std::filesystem;

constexpr std::array kFiles{"bin/verbshare", "lib/libverbshare.so.1", "lib/libverbshare-preload.so",
                            "lib/libverbshare-first-stage.so"};
constexpr std::string_view kPreloadList = "/run/verbshare/lib/libverbshare-first-stage.so\n";
constexpr size_t kMaxFileSize = 256 << 20;
// A source may write a grant from the last inventory just after this agent has replaced it.
constexpr std::chrono::minutes kKeepEarlier{1};

// An installed tree may keep its libraries in lib64/ or lib/<architecture>/.
Path source_of(const Path& prefix, const Path& file) {
    std::error_code ignored;
    if (file.parent_path() == "bin" || fs::exists(prefix / file, ignored)) return prefix / file;
    return prefix / VERBSHARE_LIBDIR / file.filename();
}

// Since Linux 5.8 anyone may make the character node 0:0, which nobody can open. Where the file
// system refuses, as an overlay does, containers get /dev/null instead.
void make_stand_in(const Path& node) {
    rmdir(node.c_str());  // which a runtime makes, if it finds the node missing
    if (mknod(node.c_str(), S_IFCHR, 0) == 0) chmod(node.c_str(), 0666);
}

// In place, because running containers have these directories mounted.
Result<> copy_missing(const Path& directory, const Path& prefix) {
    for (const char* file : kFiles) {
        const Path target = directory / file;
        if (!is_missing(target)) continue;
        auto bytes = read_file(source_of(prefix, file), kMaxFileSize);
        auto done = bytes ? make_directory(directory, 0755) : bytes.error();
        if (done) done = make_directory(target.parent_path(), 0755);
        if (done) done = replace_file(target, *bytes, 0555);
        if (!done) return done;
    }
    const Path link = directory / "lib/libverbshare.so";
    if (is_missing(link) && symlink("libverbshare.so.1", link.c_str()) != 0)
        return fail_errno("cannot make ", link);
    const Path list = directory / "ld.so.preload";
    rmdir(list.c_str());  // which a runtime makes, if it finds the file missing
    if (auto made = is_missing(list) ? replace_file(list, kPreloadList, 0444) : Result<>(); !made)
        return made;
    make_stand_in(directory / "stand-in");
    label_for_containers(directory);
    return {};
}

Result<size_t> fingerprint(const std::function<Path(const char*)>& path_of) {
    size_t sum = 0;
    for (const char* file : kFiles) {
        auto bytes = read_file(path_of(file), kMaxFileSize);
        if (!bytes) return bytes.error();
        sum = sum * 31 + std::hash<std::string>{}(*bytes);
    }
    return sum;
}

}  // namespace

PodFiles::PodFiles(StateDir state, Path prefix)
    : state_(std::move(state)), prefix_(std::move(prefix)) {
    std::ignore = mend_current();  // the reconciler's first run reports it
}

Result<> PodFiles::mend_current() {
    if (current_.empty()) {
        const auto sum = fingerprint([&](const char* file) { return source_of(prefix_, file); });
        if (!sum) {
            const Error why =
                fail(sum.code(), "containers get no /run/verbshare/bin or /run/verbshare/lib (",
                     sum.error().cause(), ")")
                    .with_fix("mend that, and recreate the pods that lack them");
            if (!std::exchange(problem_, why))
                log::warn("no pod files", {{"error", why.message.view()}});
            return {};
        }
        problem_.reset();
        current_ = Text<63>(VERBSHARE_VERSION "-", Hex{*sum}).c_str();
        const Path directory = state_.pod_files() / current_;
        // Only a power cut tears them, so nothing that runs is using them.
        const auto there = fingerprint([&](const char* file) { return directory / file; });
        if (there && *there != *sum) remove_tree(directory);
    }
    return copy_missing(state_.pod_files() / current_, prefix_);
}

Result<> PodFiles::mend(const Grants& grants) const {
    if (current_.empty()) return {};
    std::set<std::string> seen{""};
    for (const GrantPtr& grant : grants) {
        const Path name = grant->pod_files;
        if (!seen.insert(name).second || name != name.filename() || name.native().starts_with('.'))
            continue;
        if (auto copied = copy_missing(state_.pod_files() / name, prefix_); !copied) return copied;
    }
    return {};
}

void PodFiles::remove_unused(const Grants& grants) const {
    if (std::chrono::steady_clock::now() - installed_ < kKeepEarlier) return;
    for (const std::string& name : list_directory(state_.pod_files())) {
        if (name != current_ && std::ranges::count(grants, name, &Grant::pod_files) == 0)
            remove_tree(state_.pod_files() / name);
    }
}

}  // namespace verbshare
