#pragma once

#include <array>
#include <optional>
#include <string_view>

namespace verbshare {

struct Character {
    std::string_view bytes;
    std::optional<char32_t> code;  // unset for one stray byte

    // Whether a terminal would obey it, or a reader take it for the end of a line.
    bool is_control() const {
        return code &&
               (*code < 0x20 || (*code >= 0x7f && *code <= 0x9f) ||
                (*code >= 0x2028 && *code <= 0x202e) || (*code >= 0x2066 && *code <= 0x2069));
    }
};

// Removes the first UTF-8 character of a text that is not empty. For code in a pod, where libc
// decodes by the locale of somebody else's program.
inline Character take_character(std::string_view& text) {
    constexpr std::array<char32_t, 5> kLeastCode{0, 0, 0x80, 0x800, 0x10000};
    const auto lead = static_cast<unsigned char>(text.front());
    const size_t size = lead < 0xc0 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    char32_t code = size == 1 ? lead : lead & (0xff >> size);
    bool valid = size <= text.size() && (size > 1 || lead < 0x80);
    for (size_t index = 1; valid && index < size; ++index) {
        valid = (text[index] & 0xc0) == 0x80;
        code = code << 6 | (text[index] & 0x3f);
    }
    valid =
        valid && code >= kLeastCode[size] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
    const Character first{{text.data(), valid ? size : 1},
                          valid ? std::optional(code) : std::nullopt};
    text.remove_prefix(first.bytes.size());
    return first;
}

}  // namespace verbshare
