#include "uverbs/capabilities.h"

#include "uverbs/command.h"

namespace verbshare::uverbs {
namespace {

// Offsets and widths are those of the kernel's mlx5_ifc.h and mlx5_ifc_vdpa.h.
struct Field {
    uint32_t offset;
    uint32_t width;
};

constexpr uint8_t kGeneral = 0x00;
constexpr Field kGeneralObjectTypes{0x400, 64};
constexpr Field kLogUarPageSize{0x490, 16};
constexpr Field kLogMinSubfunctionSize{0x690, 8};
constexpr uint64_t kVirtioQueueObject = uint64_t{1} << 13;  // the kernel offers VARs only with this

constexpr uint8_t kVdpaEmulation = 0x13;
constexpr Field kLogDoorbellStride{0x33, 5};
constexpr Field kLogDoorbellBarSize{0x3b, 5};
constexpr Field kDoorbellBarOffset{0x40, 64};

constexpr uint64_t kAdapterPage = 4096;

// The output of QUERY_HCA_CAP.
struct CapabilityPage {
    std::array<uint8_t, 16> status;
    std::array<uint8_t, 4096> fields;

    uint64_t operator[](Field field) const { return read_bits(fields, field.offset, field.width); }
};

Result<> query_page(int fd, uint8_t type, CapabilityPage& page) {
    constexpr uint8_t kCurrentValues = 1;
    std::array<uint8_t, 16> input{0x01, 0x00};  // opcode 0x100
    input[7] = type << 1 | kCurrentValues;
    return Command("QUERY_HCA_CAP", MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_OTHER)
        .input_of(MLX5_IB_ATTR_DEVX_OTHER_CMD_IN, input)
        .output_of(MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT, page)
        .run(fd);
}

}  // namespace

uint64_t read_bits(std::span<const uint8_t> structure, uint32_t offset, uint32_t width) {
    uint64_t value = 0;
    for (uint32_t bit = offset; bit < offset + width; ++bit) {
        value = value << 1 | ((structure[bit / 8] >> (7 - bit % 8)) & 1);
    }
    return value;
}

Result<Capabilities> query_capabilities(int fd) {
    CapabilityPage page{};
    if (auto queried = query_page(fd, kGeneral, page); !queried) return queried.error();
    if (page[kLogUarPageSize] > 16 || page[kLogMinSubfunctionSize] > 32) {
        return fail(EPROTO, "the firmware reports an impossible page or BAR size");
    }
    Capabilities found{.page_bytes = static_cast<uint32_t>(kAdapterPage << page[kLogUarPageSize]),
                       .subfunction_bar_bytes = kAdapterPage << page[kLogMinSubfunctionSize]};
    if ((page[kGeneralObjectTypes] & kVirtioQueueObject) == 0) return found;

    const Result<> queried = query_page(fd, kVdpaEmulation, page);
    // Older kernels turn the firmware's refusal into EINVAL. Any other failure may pass.
    found.vars_refused = queried.code() == EREMOTEIO || queried.code() == EINVAL;
    if (found.vars_refused) return found;
    if (!queried) return queried.error();
    found.var_stride = uint32_t{1} << page[kLogDoorbellStride];
    found.var_count = std::min<uint64_t>(
        (kAdapterPage << page[kLogDoorbellBarSize]) / found.var_stride, UINT32_MAX);
    found.var_offset = page[kDoorbellBarOffset];
    return found;
}

}  // namespace verbshare::uverbs
