#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

// libmlx5's arithmetic for the BlueFlame registers of QPs outside a TD.
namespace verbshare::lease {

// libmlx5 reads these once for each ibv_context, in this order.
inline constexpr const char* kTotalVariable = "MLX5_TOTAL_UUARS";
inline constexpr const char* kDedicatedVariable = "MLX5_NUM_LOW_LAT_UUARS";
inline constexpr const char* kNoBlueFlameVariable = "MLX5_SHUT_UP_BF";

// How many registers an ibv_context may take. Each of its first `dedicated` QPs has one to itself,
// and all later ones share the rest. The defaults are libmlx5's.
struct Registers {
    int total = 16;
    int dedicated = 4;
};

// The pages that any number of QPs take. No value if libmlx5 refuses the setting.
std::optional<uint32_t> pages_for(Registers registers, size_t page_bytes);

// The fewest pages that any setting takes: one, or two with 64 KiB pages.
uint32_t fewest_pages(size_t page_bytes);

// The most registers that fit `pages`, or else those that fit fewest_pages().
Registers plan_registers(uint32_t pages, size_t page_bytes);

}  // namespace verbshare::lease
