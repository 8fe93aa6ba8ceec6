#include "agent/grants/grant_store.h"

#include <algorithm>

#include "agent/grants/holds.h"
#include "agent/state/selinux.h"
#include "agent/state/set_aside.h"
#include "base/host/log.h"
#include "proto/problem.h"

namespace verbshare {
namespace {

Result<Fd> touch(const Path& path) {
    return open_file(path.c_str(), O_RDONLY | O_CREAT | O_NONBLOCK | O_NOFOLLOW, 0400);
}

Result<> write_record(const Path& directory, bool of_run, std::string_view bytes) {
    Result<> made = of_run ? make_directory(directory.parent_path(), 0755) : Result<>();
    if (made) made = make_directory(directory, 0755);
    return made ? replace_file(directory / kGrantRecordFile, bytes, 0444) : made;
}

}  // namespace

Grants GrantStore::catch_up() {
    Grants appeared;
    for (const Inotify::Event& event : changes_.take_events()) {
        if (event.name.starts_with('.')) continue;  // the draft of a file that is being replaced
        if (event.watch == over_watch_ && !event.name.empty()) {
            note_marker(event.name);
        } else if (event.watch == grants_watch_ && (event.mask & IN_MOVED_TO) != 0) {
            if (GrantPtr grant = load(state_.grants() / event.name, "")) appeared.push_back(grant);
        } else if (event.watch != grants_watch_ || event.name.empty() || find(event.name)) {
            needs_rescan_ = true;
        }
    }
    return appeared;
}

Result<> GrantStore::rescan() {
    needs_rescan_ = false;
    const bool incomplete =
        std::ranges::any_of(std::array{state_.grants(), state_.drafts(), state_.over(),
                                       state_.runs(), state_.pod_files()},
                            is_missing);
    if (auto made = incomplete ? state_.create() : Result<>(); !made) return made;
    constexpr uint32_t kRemovals = IN_DELETE | IN_MOVED_FROM | IN_MOVE_SELF | IN_ONLYDIR;
    const auto root = changes_.add(state_.root, kRemovals);
    const auto grants = root ? changes_.add(state_.grants(), kRemovals | IN_MOVED_TO) : root;
    const auto over =
        grants ? changes_.add(state_.over(), IN_CREATE | IN_MOVED_TO | IN_ONLYDIR) : grants;
    if (!over) return over.error();
    grants_watch_ = *grants;
    over_watch_ = *over;

    for (const std::string& name : list_directory(state_.grants())) {
        load(state_.grants() / name, "");
    }
    for (const std::string& run : list_directory(state_.runs())) {
        for (const std::string& resource : list_directory(state_.runs() / run)) {
            load(state_.runs() / run / resource, run);
        }
    }
    for (const std::string& name : list_directory(state_.over())) {
        note_marker(name);
    }
    std::erase_if(warned_, is_missing);
    return {};
}

// Null if it is known already, or cannot be read.
GrantPtr GrantStore::load(const Path& directory, const std::string& run) {
    if (by_directory_.contains(directory)) return nullptr;
    const auto loaded = load_grant(directory, run);
    if (loaded.code() == EBADMSG) {
        // An empty one is what a kill in retire() leaves, or a runtime that found it missing.
        if (rmdir(directory.c_str()) != 0) set_aside(state_, directory, loaded.error());
    } else if (!loaded && warned_.insert(directory).second) {
        log::warn("cannot read a grant yet", {{"error", loaded.error().message.view()}});
    }
    if (!loaded) return nullptr;
    const GrantPtr& grant = *loaded;
    grant->opened = !is_missing(directory / kGrantOpenedFile);
    by_directory_[directory] = grant;
    set_records(grant, grant->records.all());
    if (is_held(*grant)) found_held_.push_back(grant);
    return grant;
}

void GrantStore::note_marker(const std::string& name) {
    if (const GrantPtr grant = find(name)) return note_over(*grant);
    if (is_missing(state_.grants() / name)) remove_tree(state_.over() / name);
}

// The agent keeps each record open, so no other file can have taken its ID.
void GrantStore::set_records(const GrantPtr& grant, RecordFiles::Files files) {
    for (const auto& file : grant->records.all()) {
        if (const auto id = file_id(file->get())) by_record_.erase(*id);
    }
    for (const auto& file : files) {
        if (const auto id = file_id(file->get())) by_record_[*id] = grant;
    }
    if (!files.empty()) grant->records.set(std::move(files));
}

Result<> GrantStore::mend(const GrantPtr& grant) {
    if (auto mended = mend_record(grant); !mended) return mended;
    label_for_containers(grant->directory);
    // These two are for a later agent or plugin, and no container's start depends on them.
    if (grant->over && grant->run.empty()) std::ignore = touch(state_.over() / grant->name);
    if (grant->opened) std::ignore = touch(grant->directory / kGrantOpenedFile);
    return {};
}

Result<> GrantStore::mend_record(const GrantPtr& grant) {
    RecordFiles::Files files = grant->records.all();
    const int last = files.back()->get();
    if (!is_lost(grant->directory / kGrantRecordFile, file_id(last))) return {};

    lseek(last, 0, SEEK_SET);
    const auto bytes = read_to_end(last, kMaxStateFileSize);
    const auto written =
        bytes ? write_record(grant->directory, !grant->run.empty(), *bytes) : bytes.error();
    auto record = written ? open_record(grant->directory) : written.error();
    if (!record) return record.error();
    // The last is kept in any case, for a process that has opened it and is about to ask.
    std::erase_if(files,
                  [&](const auto& file) { return file->get() != last && !has_holds(*file); });
    files.push_back(std::make_shared<Fd>(std::move(*record)));
    set_records(grant, std::move(files));
    log::warn("grant put back", {{"grant", short_name(*grant)}});
    return {};
}

Result<GrantPtr> GrantStore::create(const std::string& run, const pb::GrantRecord& record) {
    const Path directory = state_.runs() / run / short_resource_name(record.resource());
    if (auto written = write_record(directory, true, encode_state(record)); !written)
        return written.error();
    if (GrantPtr grant = load(directory, run)) return grant;
    return fail(EIO, "the agent cannot read the run's grant").with_fix("see its log");
}

void GrantStore::note_start(Grant& grant) {
    grant.idle = false;
}

void GrantStore::note_open(Grant& grant) {
    grant.idle = false;
    if (!std::exchange(grant.opened, true)) std::ignore = touch(grant.directory / kGrantOpenedFile);
}

void GrantStore::note_refusal(Grant& grant, const Error& error) {
    Refusals& refusals = grant.refusals;
    if (!refusals.are_recent()) refusals = {.first_at = Clock::now()};
    refusals.last = problem_of(error);
    refusals.last_at = Clock::now();
    ++refusals.count;
}

Grants GrantStore::note_use(const pb::UseRequest& uses) {
    Grants let_go;
    for (const pb::UseRequest::Grant& use : uses.grants()) {
        const GrantPtr grant = find(use.name());
        if (!grant) continue;
        if (use.has_owner()) grant->owner = use.owner();
        const bool was_in_use = std::exchange(grant->in_use, use.in_use()).value_or(true);
        if (was_in_use == use.in_use()) continue;
        grant->idle = was_in_use;
        if (was_in_use) let_go.push_back(grant);
    }
    return let_go;
}

Grants GrantStore::retire() {
    Grants ended = all();
    std::erase_if(ended, [](const GrantPtr& grant) { return !grant->over || is_held(*grant); });
    for (const GrantPtr& grant : ended) {
        by_directory_.erase(grant->directory);
        set_records(grant, {});
        remove_tree(grant->directory);
        if (grant->run.empty()) {
            note_marker(grant->name);
        } else {
            rmdir(grant->directory.parent_path().c_str());
        }
    }
    return ended;
}

GrantPtr GrantStore::find(const std::string& name) const {
    const auto found = by_directory_.find(state_.grants().native() + "/" + name);
    return found != by_directory_.end() ? found->second : nullptr;
}

GrantPtr GrantStore::with_record(int fd) const {
    const auto id = file_id(fd);
    const auto found = id ? by_record_.find(*id) : by_record_.end();
    return found != by_record_.end() ? found->second : nullptr;
}

Grants GrantStore::all() const {
    Grants grants;
    grants.reserve(by_directory_.size());
    for (const auto& [directory, grant] : by_directory_) {
        grants.push_back(grant);
    }
    return grants;
}

Grants GrantStore::in_use(bool until_told) const {
    Grants grants = all();
    std::erase_if(grants, [until_told](const GrantPtr& grant) {
        const bool presumed = until_told || !grant->opened || !grant->run.empty();
        return grant->over || !grant->in_use.value_or(presumed);
    });
    return grants;
}

}  // namespace verbshare
