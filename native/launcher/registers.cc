#include "native/launcher/registers.h"

#include <algorithm>

namespace verbshare::launcher {
namespace {

// libmlx5's limits. It also raises the total to one page's worth.
constexpr uint32_t kMostRegisters = 512;
constexpr uint32_t kMostShared = 12;

}  // namespace

// A page holds dedicated registers or shared ones, never both. So one page is shared, all of it
// whatever the count says, and the others are dedicated.
std::optional<Registers> plan_registers(uint32_t pages, size_t page_bytes) {
    const uint32_t per_page = 2 * page_bytes / 4096;
    if (pages == 0 || (pages == 1 && per_page > kMostShared)) return std::nullopt;
    const uint32_t dedicated = (std::min(pages, kMostRegisters / per_page) - 1) * per_page;
    return Registers{dedicated + 2, dedicated};
}

}  // namespace verbshare::launcher
