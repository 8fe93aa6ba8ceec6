#pragma once

#include "agent/grants/grant_book.h"
#include "base/host/inotify.h"
#include "proto/state_dir.h"

namespace verbshare {

// The grants in the state directory: loads them as they appear, and deletes those that are over.
class GrantStore {
public:
    struct Observer {
        std::function<void(const GrantPtr&)> added;
        std::function<void(const GrantPtr&)> removed;
    };

    GrantStore(StateDir state, Inotify changes, Observer observer);

    // Starts watching, and loads what is there.
    Result<> open();
    // When this is readable, call catch_up(). Call it too before any decision about a grant, so
    // that every Allocate that came first is known.
    int fd() const { return changes_.fd(); }
    void catch_up();

    // Writes and loads a grant of a run.
    Result<GrantPtr> create(const std::string& run, const pb::GrantRecord& record);
    // Deletes the superseded grants that have no holder.
    void retire();

    GrantBook& book() { return book_; }
    const GrantBook& book() const { return book_; }

private:
    void load_all();
    void load(const std::vector<std::pair<Path, std::string>>& directories_and_runs);
    void admit(const GrantPtr& grant);

    StateDir state_;
    Inotify changes_;
    Observer observer_;
    GrantBook book_;
    std::map<Path, GrantPtr> by_directory_;
    std::map<Path, std::string> unread_;  // with its run, each that failed for a passing reason
};

}  // namespace verbshare
