#include "agent/pod_files.h"

#include <algorithm>

#include "base/host/log.h"

namespace verbshare {
namespace {

namespace fs = std::filesystem;

constexpr std::array kFiles{"bin/verbshare", "lib/libverbshare.so.1",
                            "lib/libverbshare-preload.so"};
constexpr size_t kMaxFileSize = 256 << 20;
// The plugin may write a grant from the last inventory just after this agent has replaced it.
constexpr std::chrono::minutes kKeepEarlier{1};

// An installed tree may keep its libraries in lib64/ or lib/<architecture>/.
Path source_of(const Path& prefix, const Path& file) {
    std::error_code ignored;
    if (file.parent_path() == "bin" || fs::exists(prefix / file, ignored)) return prefix / file;
    return prefix / VERBSHARE_LIBDIR / file.filename();
}

Result<> copy_into(const Path& directory, const Path& prefix) {
    for (const Path& path : {directory, directory / "bin", directory / "lib"}) {
        if (auto made = make_directory(path, 0755); !made) return made;
    }
    for (const char* file : kFiles) {
        auto bytes = read_file(source_of(prefix, file), kMaxFileSize);
        if (!bytes) return bytes.error();
        if (auto written = replace_file(directory / file, *bytes, 0555); !written) return written;
    }
    const Path link = directory / "lib/libverbshare.so";
    if (symlink("libverbshare.so.1", link.c_str()) != 0) return fail_errno("cannot make ", link);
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

PodFiles::PodFiles(StateDir state, const Path& prefix) : state_(std::move(state)) {
    if (auto installed = install(prefix)) {
        current_ = std::move(*installed);
    } else {
        problem_ = "containers get no /run/verbshare/bin or /run/verbshare/lib (" +
                   std::string(installed.error().message.view()) +
                   "); mend that and restart the agent";
        log::warn("no pod files", {{"error", *problem_}});
    }
    earlier_ = list_directory(state_.pod_files());
    std::erase(earlier_, current_);
}

Result<std::string> PodFiles::install(const Path& prefix) const {
    auto sum = fingerprint([&](const char* file) { return source_of(prefix, file); });
    if (!sum) return sum.error();
    std::string name = Text<63>(VERBSHARE_VERSION "-", Hex{*sum}).c_str();
    const Path directory = state_.pod_files() / name;
    auto there = fingerprint([&](const char* file) { return directory / file; });
    if (there && *there == *sum) return name;

    // If anything is there, a power cut has torn it, so nothing that runs is using it.
    const Path draft = state_.pod_files() / ".draft";
    remove_tree(directory);
    remove_tree(draft);
    auto copied = copy_into(draft, prefix);
    if (copied && rename(draft.c_str(), directory.c_str()) != 0)
        copied = fail_errno("cannot make ", directory);
    if (copied) return name;
    remove_tree(draft);
    return copied.error();
}

void PodFiles::remove_unused(const std::vector<GrantPtr>& grants) {
    if (std::chrono::steady_clock::now() - installed_ < kKeepEarlier) return;
    std::erase_if(earlier_, [&](const std::string& name) {
        if (std::ranges::count(grants, name, &Grant::pod_files) > 0) return false;
        remove_tree(state_.pod_files() / name);
        return true;
    });
}

}  // namespace verbshare
