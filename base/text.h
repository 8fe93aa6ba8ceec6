#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace verbshare {

// Shows a number in a Text as 0x1f.
struct Hex {
    uint64_t value;
};

// A string of at most `Capacity` bytes that never allocates. What does not fit is cut off.
template <size_t Capacity>
class Text {
public:
    template <typename... Parts>
    explicit Text(const Parts&... parts) {
        bytes_[0] = '\0';
        append(parts...);
    }

    // Takes strings, paths, characters, integers and other Texts.
    template <typename... Parts>
    Text& append(const Parts&... parts) {
        (add(parts), ...);
        return *this;
    }

    const char* c_str() const { return bytes_.data(); }
    std::string_view view() const { return {bytes_.data(), size_}; }
    bool truncated() const { return truncated_; }

private:
    template <typename Part>
    void add(const Part& part) {
        if constexpr (std::same_as<Part, char>) {
            add_bytes({&part, 1});
        } else if constexpr (std::integral<Part>) {
            add_number(part, 10);
        } else if constexpr (std::same_as<Part, Hex>) {
            add_bytes("0x");
            add_number(part.value, 16);
        } else if constexpr (std::convertible_to<const Part&, std::string_view>) {
            add_bytes(part);
        } else {
            add_bytes(part.c_str());
        }
    }

    template <typename Number>
    void add_number(Number number, int base) {
        std::array<char, 24> digits{};
        const char* end = std::to_chars(digits.begin(), digits.end(), number, base).ptr;
        add_bytes({digits.data(), static_cast<size_t>(end - digits.data())});
    }

    void add_bytes(std::string_view text) {
        const size_t count = std::min(text.size(), Capacity - size_);
        std::copy_n(text.data(), count, bytes_.data() + size_);
        size_ += count;
        bytes_[size_] = '\0';
        truncated_ = truncated_ || count < text.size();
    }

    std::array<char, Capacity + 1> bytes_;
    size_t size_ = 0;
    bool truncated_ = false;
};

}  // namespace verbshare
