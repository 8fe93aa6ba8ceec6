#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "base/fd.h"
#include "proto/state.pb.h"
#include "proto/state_dir.h"

namespace verbshare::plugin {

// Makes grants. It never removes one: that is the agent's job. Any thread may use it.
class GrantWriter {
public:
    // Clears the drafts of an earlier plugin. EBUSY if that one still runs.
    static Result<std::unique_ptr<GrantWriter>> open(const StateDir& state);

    // Sets the record's time, and returns the grant's directory, which appears whole or not at all.
    Result<Path> write(pb::GrantRecord record);

    // The clock of grants: later than every grant so far, and earlier than every one to come.
    int64_t now_unix_nanos();

    // Makes drafts ahead of time, which leaves write() one write and one rename to do.
    void prepare_drafts();
    void discard_drafts();

private:
    struct Draft {
        std::string name;
        Fd record;
    };

    GrantWriter(const StateDir& state, Fd lock, int64_t last_unix_nanos);
    Result<Draft> make_draft() const;
    std::optional<Draft> take_draft();
    Result<Path> publish(const Draft& draft, std::string_view record) const;

    const Path drafts_;
    const Path grants_;
    const Fd lock_;
    std::mutex mutex_;
    int64_t last_unix_nanos_;
    std::vector<Draft> prepared_;
};

}  // namespace verbshare::plugin
