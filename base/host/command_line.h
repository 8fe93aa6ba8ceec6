#pragma once

#include <CLI/CLI.hpp>
#include <optional>

#include "base/host/log.h"

namespace verbshare {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;

// Adds --log-level and --log-format.
void add_log_options(CLI::App& app, log::Options& options);

// Adds --version and parses. If the program should end now, returns its exit status.
std::optional<int> parse_command_line(CLI::App& app, int argc, char** argv);

}  // namespace verbshare
