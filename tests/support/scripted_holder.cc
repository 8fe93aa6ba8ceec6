#include "tests/support/scripted_holder.h"

#include "tests/support/checks.h"

namespace verbshare::test {

ScriptedHolder::ScriptedHolder(const Environment& container)
    : process_({test_program("scripted-holder")}, container) {}

bool ScriptedHolder::has_answered() const {
    return process_.output().find('\n', heard_) != std::string::npos;
}

std::string ScriptedHolder::hear() {
    eventually([this] { return has_answered() || !process_.running(); });
    const std::string output = process_.output();
    const size_t end = output.find('\n', heard_);
    if (end == std::string::npos) throw std::runtime_error("no answer; it said:\n" + output);
    const size_t start = std::exchange(heard_, end + 1);
    return output.substr(start, end - start);
}

std::string ScriptedHolder::ask(const std::string& command) {
    tell(command);
    return hear();
}

ScriptedHolder& ScriptedHolder::does(std::initializer_list<std::string> commands) {
    for (const std::string& command : commands) {
        const std::string answer = ask(command);
        if (answer != "ok") throw std::runtime_error(std::string(command).append(": ") + answer);
    }
    return *this;
}

bool ScriptedHolder::traffic_goes_on() {
    const std::string before = ask("traffic");
    std::string now;
    return eventually([&] {
               now = ask("traffic");
               return now != before || now.starts_with("error");
           }) &&
           !now.starts_with("error");
}

}  // namespace verbshare::test
