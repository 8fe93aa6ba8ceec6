#pragma once

#include <cstdint>
#include <span>

#include "base/result.h"

namespace verbshare::launcher {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;
inline constexpr uint32_t kMaxProcesses = 65536;

enum class Action : uint8_t { kHelp, kVersion, kExec, kInfo, kDoctor };

struct Arguments {
    Action action = Action::kHelp;
    bool json = false;
    bool report = false;
    bool placeholders = true;
    uint32_t processes = 0;  // 0 if it was not given
    std::span<char*> command;
};

// `words` follow the program's name.
Result<Arguments> parse_arguments(std::span<char*> words);

const char* help_text();

}  // namespace verbshare::launcher
