#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.h"
#include "proto/state.pb.h"

namespace verbshare {

// The most units of one kind on one device.
inline constexpr uint32_t kMaxUnitsPerDevice = 16384;

// One kubelet device ID, such as 0000:3b:00.0-td-17 or bundle-3.
struct Unit {
    std::string address;  // empty for a bundle
    pb::UnitKind kind = pb::UNIT_KIND_TD;
    uint32_t index = 0;

    auto operator<=>(const Unit&) const = default;  // NOLINT(modernize-use-nullptr)
};

// "td", "var" or "bundle".
std::string_view kind_name(pb::UnitKind kind);
// What a claim calls TD or VAR units.
inline const char* capacity_name(pb::UnitKind kind) {
    return kind == pb::UNIT_KIND_VAR ? "vars" : "threadDomains";
}

std::string unit_id(std::string_view address, pb::UnitKind kind, uint32_t index);
inline std::string unit_id(const Unit& unit) {
    return unit_id(unit.address, unit.kind, unit.index);
}

// Accepts only what unit_id() writes.
Result<Unit> parse_unit(std::string_view id);

// Whether it is letters, digits, ':', '.', '-' and '_', with no '.' first.
bool is_address(std::string_view text);

// The part after the slash, such as mlx5-td. It names the grant's directory in a container.
std::string_view short_resource_name(std::string_view resource);

}  // namespace verbshare
