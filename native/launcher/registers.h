#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace verbshare::launcher {

// How many BlueFlame registers an ibv_context may take for QPs outside a TD. Each of the first
// `dedicated` QPs has one to itself, and all later ones share the rest.
struct Registers {
    uint32_t total;      // MLX5_TOTAL_UUARS
    uint32_t dedicated;  // MLX5_NUM_LOW_LAT_UUARS
};

// The most that keep any number of QPs within `pages`. No value if libmlx5 accepts no setting that
// does, so that QPs must do without BlueFlame.
std::optional<Registers> plan_registers(uint32_t pages, size_t page_bytes);

}  // namespace verbshare::launcher
