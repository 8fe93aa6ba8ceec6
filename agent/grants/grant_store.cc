#include "agent/grants/grant_store.h"

#include <algorithm>

#include "agent/grants/holds.h"
#include "agent/set_aside.h"
#include "base/host/log.h"

namespace verbshare {
namespace {

// If this fails, as on a full disk, a later agent still knows a grant that is held to have started.
void save_start(const GrantPtr& grant, WallTime start) {
    pb::GrantStart message;
    message.set_youngest_unix_nanos(start.count());
    std::ignore = replace_file(grant->directory / kGrantStartFile, encode_state(message), 0400);
}

std::optional<WallTime> saved_start(const Grant& grant) {
    const Path file = grant.directory / kGrantStartFile;
    std::error_code ignored;
    if (!is_regular_file(symlink_status(file, ignored))) return std::nullopt;
    pb::GrantStart message;
    if (auto read = read_state(file, message); !read) {
        log::warn("a grant's start is ignored", {{"error", read.error().message.view()}});
        return std::nullopt;
    }
    return WallTime(message.youngest_unix_nanos());
}

}  // namespace

GrantStore::GrantStore(StateDir state, Inotify changes, Observer observer)
    : state_(std::move(state)),
      changes_(std::move(changes)),
      observer_(std::move(observer)),
      book_(save_start) {}

Result<> GrantStore::open() {
    auto watch = changes_.add(state_.grants(), IN_MOVED_TO | IN_MOVED_FROM | IN_DELETE);
    if (!watch) return watch.error();
    load_all();
    return {};
}

void GrantStore::catch_up() {
    std::vector<std::pair<Path, std::string>> appeared(unread_.begin(), unread_.end());
    for (const Inotify::Event& event : changes_.take_events()) {
        const Path directory = state_.grants() / event.name;
        if ((event.mask & IN_Q_OVERFLOW) != 0) {
            for (const auto& [known, grant] : by_directory_) {
                if (access(known.c_str(), F_OK) != 0 && errno == ENOENT) book_.supersede(grant);
            }
            load_all();
        } else if ((event.mask & IN_MOVED_TO) != 0) {
            appeared.emplace_back(directory, "");
        } else if (const auto gone = by_directory_.find(directory); gone != by_directory_.end()) {
            book_.supersede(gone->second);
        }
    }
    load(appeared);
}

Result<GrantPtr> GrantStore::create(const std::string& run, const pb::GrantRecord& record) {
    const Path directory = state_.runs() / run / short_resource_name(record.resource());
    auto written = make_directory(directory, 0755);
    if (written) written = replace_file(directory / kGrantRecordFile, encode_state(record), 0444);
    if (!written) return written.error();
    auto grant = load_grant(directory, "run-" + run, run);
    if (grant) admit(*grant);
    return grant;
}

void GrantStore::retire() {
    const std::set<GrantPtr> superseded = book_.superseded();
    for (const GrantPtr& grant : superseded) {
        if (is_held(*grant)) continue;
        book_.remove(grant);
        by_directory_.erase(grant->directory);
        observer_.removed(grant);
        remove_tree(grant->directory);
        if (!grant->run.empty()) rmdir(grant->directory.parent_path().c_str());
    }
}

void GrantStore::load_all() {
    std::vector<std::pair<Path, std::string>> found;
    for (const std::string& name : list_directory(state_.grants())) {
        found.emplace_back(state_.grants() / name, "");
    }
    for (const std::string& run : list_directory(state_.runs())) {
        for (const std::string& resource : list_directory(state_.runs() / run)) {
            found.emplace_back(state_.runs() / run / resource, run);
        }
    }
    load(found);
}

void GrantStore::load(const std::vector<std::pair<Path, std::string>>& directories_and_runs) {
    std::vector<GrantPtr> loaded;
    for (const auto& [directory, run] : directories_and_runs) {
        if (by_directory_.contains(directory)) continue;
        auto grant =
            load_grant(directory, run.empty() ? directory.filename().native() : "run-" + run, run);
        const bool warned = unread_.erase(directory) > 0;
        if (grant) {
            loaded.push_back(*grant);
        } else if (grant.code() == EBADMSG) {
            // An empty one is what a kill in retire() leaves, or a runtime that found it missing.
            if (rmdir(directory.c_str()) != 0) set_aside(state_, directory, grant.error());
        } else {
            if (!warned) {
                log::warn("cannot read a grant yet", {{"error", grant.error().message.view()}});
            }
            unread_.emplace(directory, run);
        }
    }

    // A held grant with no saved start has started too, but perhaps after the others here were
    // allocated, as an init container does. So it is noted last.
    std::ranges::sort(loaded, {}, &Grant::allocated_nanos);
    for (const GrantPtr& grant : loaded) {
        admit(grant);
    }
    for (const GrantPtr& grant : loaded) {
        if (is_held(*grant)) book_.note_open(grant);
    }
}

void GrantStore::admit(const GrantPtr& grant) {
    if (!by_directory_.emplace(grant->directory, grant).second) return;
    book_.add(grant, wall_time(), saved_start(*grant));
    observer_.added(grant);
}

}  // namespace verbshare
