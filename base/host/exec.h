#pragma once

#include <cstdio>
#include <string>
#include <vector>

#include "base/child.h"
#include "base/host/printable.h"

namespace verbshare {

// exec_command, for a program on the host.
[[noreturn]] inline void exec_command(std::vector<std::string> command) {
    std::vector<char*> argv(command.size() + 1);
    std::ranges::transform(command, argv.begin(), [](std::string& word) { return word.data(); });
    exec_command(argv.data(), [](std::string_view message) {
        fprintf(stderr, "%s: %s\n", program_invocation_short_name,
                printable(std::string(message)).c_str());
    });
}

}  // namespace verbshare
