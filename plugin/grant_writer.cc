#include "plugin/grant_writer.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <chrono>

namespace verbshare::plugin {
namespace {

// Enough for the calls that can come before they are replaced.
constexpr size_t kPreparedDrafts = 16;

// The clock may have been set back since the last plugin wrote one.
int64_t youngest_grant(const StateDir& state) {
    int64_t youngest = 0;
    pb::GrantRecord record;
    for (const std::string& name : list_directory(state.grants())) {
        if (read_state(state.grants() / name / kGrantRecordFile, record)) {
            youngest = std::max(youngest, record.allocated_unix_nanos());
        }
    }
    return youngest;
}

void clear_directory(const Path& directory) {
    for (const std::string& name : list_directory(directory)) {
        remove_tree(directory / name);
    }
}

}  // namespace

Result<std::unique_ptr<GrantWriter>> GrantWriter::open(const StateDir& state) {
    if (auto made = state.create(); !made) return made.error();
    auto lock = open_file(state.drafts().c_str(), O_RDONLY | O_DIRECTORY);
    if (!lock) return lock.error();
    if (flock(lock->get(), LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK) return fail_errno("cannot lock ", state.drafts());
        return fail(EBUSY, "another plugin runs on ", state.root)
            .with_fix("stop it, or choose another --state-dir");
    }
    clear_directory(state.drafts());
    return std::unique_ptr<GrantWriter>(
        new GrantWriter(state, std::move(*lock), youngest_grant(state)));
}

GrantWriter::GrantWriter(const StateDir& state, Fd lock, int64_t last_unix_nanos)
    : drafts_(state.drafts()),
      grants_(state.grants()),
      lock_(std::move(lock)),
      last_unix_nanos_(last_unix_nanos) {}

Result<Path> GrantWriter::write(pb::GrantRecord record) {
    record.set_allocated_unix_nanos(now_unix_nanos());
    const std::string bytes = encode_state(record);
    if (const auto prepared = take_draft()) {
        // Someone may have removed it since.
        if (auto grant = publish(*prepared, bytes)) return grant;
    }
    const auto draft = make_draft();
    auto grant = draft ? publish(*draft, bytes) : draft.error();
    if (grant) return grant;
    const bool full = grant.code() == ENOSPC || grant.code() == EDQUOT;
    return fail(grant.code(), "cannot write a grant in ", grants_, ": ",
                describe_errno(grant.code()))
        .with_fix(full ? "free some space on that file system" : "check the state directory",
                  ", then recreate the pod");
}

int64_t GrantWriter::now_unix_nanos() {
    const int64_t wall =
        std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
    const std::lock_guard lock(mutex_);
    last_unix_nanos_ = std::max(last_unix_nanos_ + 1, wall);
    return last_unix_nanos_;
}

void GrantWriter::prepare_drafts() {
    std::unique_lock lock(mutex_);
    while (prepared_.size() < kPreparedDrafts) {
        lock.unlock();
        auto draft = make_draft();
        if (!draft) return;  // write() tries again, and has someone to tell
        lock.lock();
        prepared_.push_back(std::move(*draft));
    }
}

void GrantWriter::discard_drafts() {
    while (const auto draft = take_draft()) {
        remove_tree(drafts_ / draft->name);
    }
}

Result<GrantWriter::Draft> GrantWriter::make_draft() const {
    std::string name = random_name();
    const Path directory = drafts_ / name;
    if (mkdir(directory.c_str(), 0755) != 0) return fail_errno("mkdir");
    auto record =
        open_file((directory / kGrantRecordFile).c_str(), O_WRONLY | O_CREAT | O_EXCL, 0444);
    // A pod of any user must read it, whatever the umask.
    if (record && (chmod(directory.c_str(), 0755) != 0 || fchmod(record->get(), 0444) != 0)) {
        record = fail_errno("chmod");
    }
    if (record) return Draft{std::move(name), std::move(*record)};
    remove_tree(directory);
    return record.error();
}

std::optional<GrantWriter::Draft> GrantWriter::take_draft() {
    const std::lock_guard lock(mutex_);
    if (prepared_.empty()) return std::nullopt;
    Draft draft = std::move(prepared_.back());
    prepared_.pop_back();
    return draft;
}

Result<Path> GrantWriter::publish(const Draft& draft, std::string_view record) const {
    const Path from = drafts_ / draft.name;
    Path to = grants_ / draft.name;
    Result<> done = write_all(draft.record.get(), record);
    if (done && rename(from.c_str(), to.c_str()) != 0) done = fail_errno("rename");
    if (done) return to;
    remove_tree(from);
    return done.error();
}

}  // namespace verbshare::plugin
