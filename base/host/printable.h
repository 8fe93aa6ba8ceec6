#pragma once

#include <string>
#include <string_view>

// Names and input can hold any bytes, which a terminal obeys and protobuf refuses. What these
// return is one line of valid UTF-8, in which the letters of every script are as they were.
namespace verbshare {

// With control characters, invisible ones and stray bytes as \n, \u202e or \xff. Quotes and
// backslashes stay, so a second pass changes nothing.
std::string printable(const std::string& text);

// The same in double quotes, with quotes and backslashes escaped too.
std::string in_quotes(std::string_view text);

// As a JSON string, which cannot hold a stray byte: that becomes U+FFFD.
std::string json_string(std::string_view text);

}  // namespace verbshare
