#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>

#include "base/result.h"
#include "proto/control.pb.h"

// What the agent's status gives Kubernetes to say. docs/events.md lists the reasons.
namespace verbshare::kube {

inline constexpr size_t kMaxEventMessageSize = 1024;

struct Trouble {
    struct Pod {
        std::string ns;
        std::string name;
        // A pod of that name that was made after this is another one.
        int64_t granted_unix_seconds = 0;
        // If it is set, the trouble is of whichever pod has this claim by now.
        std::string claim;
    };

    std::string reason;
    // The cause and the fix, on one line.
    std::string message;
    // Unset for a trouble of the node.
    std::optional<Pod> pod;
    // Whether it makes the node's condition True.
    bool in_condition = false;
    // It is not reported until it has lasted this long, since every restart brings a little of it.
    std::chrono::seconds grace{};
    bool evict = false;
};

// By a key that stays the same while a trouble lasts, however its message changes.
using Troubles = std::map<std::string, Trouble>;

// `status` is an error if the agent did not give one.
Troubles troubles_of(const Result<pb::Status>& status, int64_t now_unix_seconds);

// Printable, and cut between two characters if it is too long.
std::string event_message(const std::string& text);

}  // namespace verbshare::kube
