#include "proto/grant_writer.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <chrono>

#include "base/host/file_id.h"

namespace verbshare {
namespace {

// Enough for the calls that can come before they are replaced.
constexpr size_t kPreparedDrafts = 16;

}  // namespace

void GrantWriter::continue_after(int64_t unix_nanos) {
    const std::lock_guard lock(mutex_);
    last_unix_nanos_ = std::max(last_unix_nanos_, unix_nanos);
}

Result<std::string> GrantWriter::write(pb::GrantRecord& record) {
    {
        const auto now = std::chrono::system_clock::now().time_since_epoch();
        const std::lock_guard lock(mutex_);
        last_unix_nanos_ = std::max(last_unix_nanos_ + 1, now / std::chrono::nanoseconds(1));
        record.set_allocated_unix_nanos(last_unix_nanos_);
    }
    const std::string bytes = encode_state(record);
    if (const auto prepared = take_draft(); prepared && publish(*prepared, bytes)) {
        return prepared->name;
    }
    remake_directories();
    const auto draft = make_draft();
    const auto published = draft ? publish(*draft, bytes) : draft.error();
    if (published) return draft->name;
    const Error error = cannot_write(published.code());
    return error.with_fix(error.fix(), ", then recreate the pod");
}

Result<> GrantWriter::prepare_drafts() {
    remake_directories();
    if (auto locked = lock_drafts(); !locked) return locked;
    if (access((grants_ / ".").c_str(), W_OK) != 0) return cannot_write(errno);
    for (size_t prepared = 0; prepared < kPreparedDrafts;) {
        auto draft = make_draft();
        if (!draft) return cannot_write(draft.code());
        const std::lock_guard lock(mutex_);
        prepared_.push_back(std::move(*draft));
        prepared = prepared_.size();
    }
    if (const auto surplus = take_draft(kPreparedDrafts)) remove_tree(drafts_ / surplus->name);
    return {};
}

void GrantWriter::discard_drafts() {
    while (const auto draft = take_draft()) {
        remove_tree(drafts_ / draft->name);
    }
}

// A cleaner may have removed them. If this fails, so does their use, which reports it.
void GrantWriter::remake_directories() const {
    mkdir(grants_.c_str(), 0700);
    mkdir(drafts_.c_str(), 0700);
}

Result<> GrantWriter::lock_drafts() {
    if (is_same_file(lock_, drafts_)) return {};
    auto lock = open_file(drafts_.c_str(), O_RDONLY | O_DIRECTORY);
    // It is missing because it could not be made, and making it again says why.
    if (!lock) return cannot_write(mkdir(drafts_.c_str(), 0700) != 0 ? errno : lock.code());
    if (flock(lock->get(), LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK) return fail_errno("cannot lock ", drafts_);
        return fail(EBUSY, "another plugin runs on ", drafts_.parent_path())
            .with_fix("stop it, or choose another --state-dir");
    }
    discard_drafts();
    if (std::exchange(lock_, std::move(*lock))) return {};
    for (const std::string& left_behind : list_directory(drafts_)) {
        remove_tree(drafts_ / left_behind);
    }
    return {};
}

Result<GrantWriter::Draft> GrantWriter::make_draft() const {
    std::string name = random_name();
    const Path directory = drafts_ / name;
    if (mkdir(directory.c_str(), 0755) != 0) return fail_errno("mkdir");
    auto record =
        open_file((directory / kGrantRecordFile).c_str(), O_WRONLY | O_CREAT | O_EXCL, 0444);
    // A pod of any user must read it, whatever the umask. The byte takes a block of the disk.
    if (record && (chmod(directory.c_str(), 0755) != 0 || fchmod(record->get(), 0444) != 0 ||
                   pwrite(record->get(), "", 1, 0) < 0)) {
        record = fail_errno("cannot prepare a record");
    }
    if (record) return Draft{std::move(name), std::move(*record)};
    remove_tree(directory);
    return record.error();
}

std::optional<GrantWriter::Draft> GrantWriter::take_draft(size_t leaving) {
    const std::lock_guard lock(mutex_);
    if (prepared_.size() <= leaving) return std::nullopt;
    Draft draft = std::move(prepared_.front());
    prepared_.pop_front();
    return draft;
}

Result<> GrantWriter::publish(const Draft& draft, std::string_view record) const {
    const Path from = drafts_ / draft.name;
    Result<> done = write_all(draft.record.get(), record);
    // A cleaner may have taken the file and left its directory.
    if (done && (access((from / kGrantRecordFile).c_str(), F_OK) != 0 ||
                 rename(from.c_str(), (grants_ / draft.name).c_str()) != 0)) {
        done = fail_errno("cannot publish a draft");
    }
    if (!done) remove_tree(from);
    return done;
}

Error GrantWriter::cannot_write(int code) const {
    const bool full = code == ENOSPC || code == EDQUOT;
    return fail(code, "cannot write a grant in ", grants_, ": ", describe_errno(code))
        .with_fix(full ? "free some space on that file system" : "make that directory writable");
}

}  // namespace verbshare
