#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace verbshare {

// The whole of `text`, if it is a number that a T can hold.
template <typename T>
std::optional<T> parse_number(std::string_view text, int base = 10) {
    T value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
    if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
    return value;
}

}  // namespace verbshare
