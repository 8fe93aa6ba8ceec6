#pragma once

#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>
#include <gtest/gtest.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "tests/support/process.h"

// For tests of the launcher and the preload.
namespace verbshare::test {

inline Command operator+(Command first, const Command& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
}

inline Command under_exec(const Command& command, const Command& options = {}) {
    return Command{program("verbshare"), "exec"} + options + Command{"--"} + command;
}

// tests/exec/plain_verbs.c has the steps.
inline Command plain_verbs(const Command& steps, const Command& options = {}) {
    return under_exec(Command{test_program("plain-verbs")} + steps, options);
}

// In a container that has the first stage, the pod files of `files` and the one device `node`. It
// exits with 77 where it cannot have a mount namespace.
inline Command with_first_stage(const Command& command, const Path& files,
                                const std::string& node = "uverbs0") {
    return Command{source_dir() / "tests/exec/as-pod", "--preload", files, node} + command;
}

inline testing::AssertionResult succeeded(const Outcome& outcome) {
    if (outcome.status == 0) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "status " << outcome.status << ":\n" << outcome.output;
}

// The value at a path such as "devices/0/name", as JSON, in the last line of `output`.
inline std::string json_at(const std::string& output, const Path& path) {
    google::protobuf::Value value;
    const std::string line = output.substr(output.rfind('\n', output.size() - 2) + 1);
    if (!google::protobuf::util::JsonStringToMessage(line, &value).ok()) return "bad JSON: " + line;
    for (const std::string step : path) {
        const auto& fields = value.struct_value().fields();
        const auto& items = value.list_value().values();
        if (value.has_list_value() ? std::stoi(step) >= items.size() : !fields.contains(step)) {
            return "absent";
        }
        value = google::protobuf::Value(value.has_list_value() ? items[std::stoi(step)]
                                                               : fields.at(step));
    }
    std::string text;
    return google::protobuf::util::MessageToJsonString(value, &text).ok() ? text : "unprintable";
}

// In a child. The limit then holds for what it runs, even as root.
inline bool limit_memlock(rlim_t bytes) {
    prctl(PR_CAPBSET_DROP, CAP_IPC_LOCK);
    const rlimit limit{bytes, bytes};
    return setrlimit(RLIMIT_MEMLOCK, &limit) == 0;
}

}  // namespace verbshare::test
