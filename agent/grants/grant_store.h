#pragma once

#include <map>
#include <set>

#include "agent/grants/grant.h"
#include "base/host/file_id.h"
#include "base/host/inotify.h"
#include "proto/state_dir.h"

namespace verbshare {

// The grants in the state directory. It has one rule for their end: a grant goes once its source
// has said that it is over, and nothing holds it. A grant whose files go before that gets them
// back.
class GrantStore {
public:
    GrantStore(StateDir state, Inotify changes)
        : state_(std::move(state)), changes_(std::move(changes)) {}

    // When this is readable, call catch_up(), which returns the grants that have appeared.
    int fd() const { return changes_.fd(); }
    Grants catch_up();
    // Whether something that it watches has been removed since the last rescan().
    bool needs_rescan() const { return needs_rescan_; }
    // Makes and watches the directories, and loads whatever it has not seen.
    Result<> rescan();
    // The grants that had holders when they were loaded. Each is returned once.
    Grants take_found_held() { return std::exchange(found_held_, {}); }
    // Puts back the grant's files, if they are lost.
    Result<> mend(const GrantPtr& grant);

    // Writes and loads a grant of a run.
    Result<GrantPtr> create(const std::string& run, const pb::GrantRecord& record);
    static void note_start(Grant& grant);
    static void note_open(Grant& grant);
    static void note_refusal(Grant& grant, const Error& error);
    // Returns the grants that no container has any more.
    Grants note_use(const pb::UseRequest& uses);
    static void note_over(Grant& grant) { grant.over = true; }
    // Deletes the grants that are over and have no holder, and returns them.
    Grants retire();

    // These give null if there is none. `fd` is untrusted.
    GrantPtr find(const std::string& name) const;
    GrantPtr with_record(int fd) const;
    Grants all() const;
    // Those that a container has, whether or not they have a lease. A pod's grant of which the
    // plugin has said nothing counts up to its first open, or with `until_told` after that too.
    Grants in_use(bool until_told = false) const;

private:
    GrantPtr load(const Path& directory, const std::string& run);
    Result<> mend_record(const GrantPtr& grant);
    void note_marker(const std::string& name);
    void set_records(const GrantPtr& grant, RecordFiles::Files files);

    StateDir state_;
    Inotify changes_;
    int grants_watch_ = -1;
    int over_watch_ = -1;
    bool needs_rescan_ = true;
    std::map<std::string, GrantPtr> by_directory_;
    std::map<FileId, GrantPtr> by_record_;
    Grants found_held_;
    std::set<std::string> warned_;  // directories that failed to load for a passing reason
};

}  // namespace verbshare
