#pragma once

#include <map>
#include <optional>
#include <string>

#include "sim/driver/context.h"
#include "sim/protocol.h"

namespace verbshare::sim {

// Counts a device's system calls by kind, and fails the one that a test chose.
class CallLog {
public:
    CallLog();

    // Throws the planned Refusal if this is the call.
    void enter(std::string_view kind);
    // `kind` is one of counts(), or "any". It replaces an earlier plan.
    Result<> plan_failure(const std::string& kind, uint64_t nth, int error);
    // Returns whether one was still to come.
    bool cancel_failure() { return std::exchange(plan_, std::nullopt).has_value(); }
    const std::map<std::string_view, uint64_t>& counts() const { return counts_; }

private:
    struct Plan {
        std::string kind;
        uint64_t calls_left;
        int error;
    };

    std::map<std::string_view, uint64_t> counts_;
    std::optional<Plan> plan_;
};

struct Answer {
    Reply reply;
    Fd fd;
};

// Runs one system call on an open file.
Answer dispatch(Context& context, CallLog& log, const Request& request, Fd memory);

}  // namespace verbshare::sim
