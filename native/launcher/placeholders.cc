#include "native/launcher/placeholders.h"

#include <array>
#include <charconv>

#include "native/launcher/prefix.h"

namespace verbshare::launcher {
namespace {

// In the order of Field.
constexpr std::array<std::string_view, 4> kNames{"{fd", "{pd", "{pci", "{ibdev"};

struct Placeholder {
    Field field;
    uint32_t device;
    size_t size;
};

// string_view's own substr may throw.
std::string_view from(std::string_view text, size_t start) {
    text.remove_prefix(start);
    return text;
}

std::optional<Placeholder> placeholder_at(std::string_view text) {
    for (size_t index = 0; index < kNames.size(); ++index) {
        if (!has_prefix(text, kNames[index])) continue;
        std::string_view rest = from(text, kNames[index].size());
        uint32_t device = 0;
        if (has_prefix(rest, ":")) {
            const auto parsed = std::from_chars(rest.data() + 1, rest.data() + rest.size(), device);
            if (parsed.ec == std::errc::invalid_argument) continue;
            if (parsed.ec == std::errc::result_out_of_range) device = UINT32_MAX;
            rest.remove_prefix(parsed.ptr - rest.data());
        }
        if (!has_prefix(rest, "}")) continue;
        return Placeholder{static_cast<Field>(index), device, text.size() - rest.size() + 1};
    }
    return std::nullopt;
}

}  // namespace

Piece take_piece(std::string_view& word) {
    const std::string_view whole = word;
    for (size_t start = 0; start < whole.size(); ++start) {
        const std::string_view rest = from(whole, start);
        if (has_prefix(rest, "${")) {
            ++start;
        } else if (const auto found = placeholder_at(rest)) {
            word = from(rest, found->size);
            return {{whole.data(), start}, found->field, found->device};
        } else if (const auto inner = placeholder_at(from(rest, 1));
                   inner && rest[0] == '{' && has_prefix(from(rest, 1 + inner->size), "}")) {
            word = start > 0 ? rest : from(rest, inner->size + 2);
            if (start > 0) return {{whole.data(), start}};
            return {{rest.data() + 1, inner->size}};
        }
    }
    word = {};
    return {whole};
}

}  // namespace verbshare::launcher
