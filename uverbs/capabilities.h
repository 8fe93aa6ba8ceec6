#pragma once

#include <cstdint>
#include <span>

#include "base/result.h"

namespace verbshare::uverbs {

// What the firmware says about a function's doorbell pages.
struct Capabilities {
    // The size of one UAR object. The driver sets it to the system's page size.
    uint32_t page_bytes = 4096;
    // The slice of this function's BAR that each of its subfunctions gets.
    uint64_t subfunction_bar_bytes = 0;
    uint32_t var_count = 0;
    uint32_t var_stride = 0;
    // Of the first VAR in the BAR.
    uint64_t var_offset = 0;
    // It has VARs, but would not describe them.
    bool vars_refused = false;
};

// `fd` has a context.
Result<Capabilities> query_capabilities(int fd);

// A field of a firmware structure, whose bits count from the top of the first byte.
uint64_t read_bits(std::span<const uint8_t> structure, uint32_t offset, uint32_t width);

}  // namespace verbshare::uverbs
