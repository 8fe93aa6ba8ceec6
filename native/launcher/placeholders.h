#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace verbshare::launcher {

enum class Field : uint8_t { kFd, kPd, kPci, kIbdev };

// The start of a word of the command: text to keep, then perhaps a placeholder to fill.
struct Piece {
    std::string_view text;
    std::optional<Field> field;
    uint32_t device = 0;
};

// Takes one piece off `word`. A placeholder is {name} or {name:device}, and doubled braces make it
// text. Any other braces are the command's own, as are the shell's ${name}.
Piece take_piece(std::string_view& word);

}  // namespace verbshare::launcher
