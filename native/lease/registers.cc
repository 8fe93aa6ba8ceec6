#include "native/lease/registers.h"

#include <algorithm>

namespace verbshare::lease {
namespace {

// libmlx5's limits.
constexpr int kMostRegisters = 512;
constexpr int kMostShared = 12;

int registers_in_page(size_t page_bytes) {
    return static_cast<int>(2 * page_bytes / 4096);
}

}  // namespace

// A page holds dedicated registers or shared ones, never both.
std::optional<uint32_t> pages_for(Registers registers, size_t page_bytes) {
    if (registers.total < 1 || registers.total > kMostRegisters || registers.dedicated < 0) {
        return std::nullopt;
    }
    const int per_page = registers_in_page(page_bytes);
    const int total = std::max(registers.total + registers.total % 2, per_page);
    const int dedicated = std::max(registers.dedicated, total - kMostShared);
    if (dedicated >= total) return std::nullopt;
    return (dedicated + per_page - 1) / per_page + (total - dedicated + per_page - 1) / per_page;
}

uint32_t fewest_pages(size_t page_bytes) {
    return registers_in_page(page_bytes) > kMostShared ? 2 : 1;
}

// One page is shared, all of it whatever the count says, and the others are dedicated.
Registers plan_registers(uint32_t pages, size_t page_bytes) {
    const int per_page = registers_in_page(page_bytes);
    const int used =
        std::clamp<int64_t>(pages, fewest_pages(page_bytes), kMostRegisters / per_page);
    const int dedicated = (used - 1) * per_page;
    return {dedicated + 2, dedicated};
}

}  // namespace verbshare::lease
