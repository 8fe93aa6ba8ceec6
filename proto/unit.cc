#include "proto/unit.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/host/printable.h"

namespace verbshare {
namespace {

constexpr size_t kMaxIdLength = 63;  // the kubelet's limit

}  // namespace

bool is_address(std::string_view text) {
    const auto allowed = [](unsigned char c) {
        return std::isalnum(c) != 0 || c == ':' || c == '.' || c == '-' || c == '_';
    };
    return !text.empty() && text.front() != '.' && std::ranges::all_of(text, allowed);
}

std::string_view kind_name(pb::UnitKind kind) {
    return kind == pb::UNIT_KIND_BUNDLE ? "bundle" : kind == pb::UNIT_KIND_VAR ? "var" : "td";
}

std::string unit_id(std::string_view address, pb::UnitKind kind, uint32_t index) {
    const char* dash = address.empty() ? "" : "-";
    return std::string(Text<127>(address, dash, kind_name(kind), "-", index).view());
}

Result<Unit> parse_unit(std::string_view id) {
    const size_t dash = id.rfind('-');
    if (id.size() <= kMaxIdLength && dash != std::string_view::npos) {
        const std::string_view head = id.substr(0, dash);
        Unit unit{.address = std::string(head.substr(0, head.rfind('-'))),
                  .kind = head.ends_with("-var") ? pb::UNIT_KIND_VAR : pb::UNIT_KIND_TD};
        const bool is_bundle = head == kind_name(pb::UNIT_KIND_BUNDLE);
        if (is_bundle) unit = {.kind = pb::UNIT_KIND_BUNDLE};
        std::from_chars(id.data() + dash + 1, id.data() + id.size(), unit.index);
        if ((is_bundle || is_address(unit.address)) && unit.index < kMaxUnitsPerDevice &&
            unit_id(unit) == id) {
            return unit;
        }
    }
    const std::string shown = printable(std::string(id.substr(0, kMaxIdLength)));
    return fail(EINVAL, "'", shown, "' is not a device ID")
        .with_fix("they look like 0000:3b:00.0-td-17");
}

std::string_view short_resource_name(std::string_view resource) {
    return resource.substr(resource.rfind('/') + 1);
}

}  // namespace verbshare
