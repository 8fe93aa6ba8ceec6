#pragma once

#include <google/protobuf/util/json_util.h>

#include "ctl/report.pb.h"
#include "tests/support/node.h"

namespace verbshare::test {

inline Command ctl_command(const Path& state_dir, const Command& arguments) {
    Command command{program("verbsharectl"), "--state-dir", state_dir};
    command.insert(command.end(), arguments.begin(), arguments.end());
    return command;
}

// Runs verbsharectl on the node, outside any cluster.
inline Outcome ctl(const Node& node, const Command& arguments) {
    Environment environment = node.environment();
    environment["KUBERNETES_SERVICE_HOST"] = "";
    return run(ctl_command(node.state().root, arguments), environment);
}

// Fails unless all that it printed is one JSON object of this type.
template <typename Report>
Report parsed(const Outcome& outcome) {
    Report report;
    EXPECT_TRUE(google::protobuf::util::JsonStringToMessage(outcome.output, &report).ok())
        << outcome.output;
    return report;
}

MATCHER_P2(exits, status, text, "") {
    *result_listener << "exit status " << arg.status << ", having printed:\n" << arg.output;
    return arg.status == status && arg.output.find(text) != std::string::npos;
}

// Plays a plugin for as long as the connection lasts.
inline ControlClient connect_as_plugin(const Node& node,
                                       const std::vector<std::string>& registered) {
    ControlClient plugin = must(ControlClient::connect(node.state()));
    pb::Request request;
    request.mutable_plugin()->mutable_registered()->Assign(registered.begin(), registered.end());
    must(plugin.call(request, std::chrono::seconds(60)));
    return plugin;
}

inline constexpr const char* kSmallPool = "pools: [{resourceName: p, threadDomains: 8, vars: 1}]";

}  // namespace verbshare::test
