#pragma once

#include <string_view>

#include "base/text.h"

namespace verbshare {

// With control characters and stray bytes as \x1b, so that it stays one line and cannot steer a
// terminal.
Text<1023> printable(std::string_view text);

// Writes "verbshare: <message>" to stderr as one line, past stdio and its locks. It keeps errno.
void complain(std::string_view message);

// The same, unless this process has said it before. A program may retry in a tight loop.
void complain_once(std::string_view message);

}  // namespace verbshare
