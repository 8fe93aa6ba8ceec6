#pragma once

#include <deque>
#include <mutex>
#include <optional>

#include "base/fd.h"
#include "proto/state.pb.h"
#include "proto/state_dir.h"

namespace verbshare {

// Makes grants. It never removes one: that is the agent's job.
class GrantWriter {
public:
    explicit GrantWriter(const StateDir& state) : GrantWriter(state, state.drafts()) {}
    GrantWriter(const StateDir& state, Path drafts)
        : drafts_(std::move(drafts)), grants_(state.grants()) {}

    // Makes the grants to come younger than this, although the clock may have been set back.
    void continue_after(int64_t unix_nanos);

    // Sets the record's time, and returns the name of the grant, which appears whole or not at all.
    // Any thread may call it.
    Result<std::string> write(pb::GrantRecord& record);

    // Makes drafts ahead of time. They leave write() one write and one rename to do, and hold the
    // space for the calls that are on their way when the disk fills. It always makes one, so it
    // fails if grants cannot be written. EBUSY if another plugin runs.
    Result<> prepare_drafts();
    void discard_drafts();

private:
    struct Draft {
        std::string name;
        Fd record;
    };

    void remake_directories() const;
    Result<> lock_drafts();
    Result<Draft> make_draft() const;
    std::optional<Draft> take_draft(size_t leaving = 0);
    Result<> publish(const Draft& draft, std::string_view record) const;
    Error cannot_write(int code) const;

    const Path drafts_;
    const Path grants_;
    Fd lock_;
    std::mutex mutex_;  // for those below
    int64_t last_unix_nanos_ = 0;
    std::deque<Draft> prepared_;  // oldest first
};

}  // namespace verbshare
