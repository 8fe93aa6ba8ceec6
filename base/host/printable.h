#pragma once

#include <algorithm>
#include <string>

namespace verbshare {

// With a question mark for each byte outside printable ASCII. Names and input can hold any bytes,
// which protobuf refuses and a terminal obeys.
inline std::string printable(std::string text) {
    const auto is_unprintable = [](char c) { return c < ' ' || c > '~'; };
    std::ranges::replace_if(text, is_unprintable, '?');
    return text;
}

}  // namespace verbshare
