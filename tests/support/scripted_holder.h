#pragma once

#include "tests/support/process.h"

namespace verbshare::test {

// A process of a container, which follows the commands in tests/holder/main.cc.
class ScriptedHolder {
public:
    explicit ScriptedHolder(const Environment& container);

    void tell(const std::string& command) { process_.send(command + "\n"); }
    // The answer to the oldest command that has not been heard.
    std::string hear();
    bool has_answered() const;
    std::string ask(const std::string& command);
    // Throws at the first that is not answered with "ok".
    ScriptedHolder& does(std::initializer_list<std::string> commands);

    // Whether more writes arrive after start-traffic, with none lost so far.
    bool traffic_goes_on();
    Process& process() { return process_; }

private:
    Process process_;
    size_t heard_ = 0;  // bytes of its output
};

}  // namespace verbshare::test
