// UARs and VARs.

#include <rdma/mlx5_user_ioctl_verbs.h>

#include "sim/driver/call.h"

namespace verbshare::sim {
namespace {

// MLX5_IB_METHOD_VAR_OBJ_QUERY as it was proposed. No released kernel header has it.
constexpr uint16_t kVarQuery = 0x1002;
enum VarQueryAttribute : uint16_t {
    kQueryHandle = 0x1000,
    kQueryPageId,
    kQueryOffset,
    kQueryLength
};

void describe(Call& call, const Page& page, uint16_t offset, uint16_t length, uint16_t page_id) {
    call.out(offset, page.mmap_offset());
    call.out(length, call.device.spec.page_size);
    call.out(page_id, page.id.value_or(0));
}

void alloc_uar(Call& call) {
    const DeviceSpec& spec = call.device.spec;
    const auto type = call.in<uint64_t>(MLX5_IB_ATTR_UAR_OBJ_ALLOC_TYPE);
    require(type == MLX5_IB_UAPI_UAR_ALLOC_TYPE_NC ||
                (type == MLX5_IB_UAPI_UAR_ALLOC_TYPE_BF && spec.blueflame),
            EOPNOTSUPP);
    auto page = std::make_shared<Page>(MLX5_IB_OBJECT_UAR, call.context);
    page->resource = call.device.firmware.create(Kind::kUar, call.context.uctx);
    page->id = page->resource->id * spec.uars_per_page();
    page->bar_offset = uint64_t{page->resource->id} * spec.page_size;
    describe(call, *page, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET,
             MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID);
    call.create(MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE, std::move(page));
}

void alloc_var(Call& call) {
    const DeviceSpec& spec = call.device.spec;
    auto page = std::make_shared<Page>(MLX5_IB_OBJECT_VAR, call.context);
    page->id = call.device.vars.take();
    if (!page->id) throw Refusal{ENOSPC};
    // Its address is rounded down, so neighbours share a large page.
    page->bar_offset = uint64_t{kFirstVarPage + *page->id} / spec.uars_per_page() * spec.page_size;
    describe(call, *page, MLX5_IB_ATTR_VAR_OBJ_ALLOC_MMAP_OFFSET,
             MLX5_IB_ATTR_VAR_OBJ_ALLOC_MMAP_LENGTH, MLX5_IB_ATTR_VAR_OBJ_ALLOC_PAGE_ID);
    call.create(MLX5_IB_ATTR_VAR_OBJ_ALLOC_HANDLE, std::move(page));
}

void query_var(Call& call) {
    const auto page = call.context.find(call.handle(kQueryHandle), MLX5_IB_OBJECT_VAR);
    describe(call, static_cast<const Page&>(*page), kQueryOffset, kQueryLength, kQueryPageId);
}

}  // namespace

Methods page_methods() {
    // clang-format off
    return {{
        {"alloc-uar", MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_ALLOC, alloc_uar,
         {handle(MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE),
          constant(MLX5_IB_ATTR_UAR_OBJ_ALLOC_TYPE),
          output(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET, 8),
          output(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, 4),
          output(MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID, 4)}},
        {"destroy-uar", MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_DESTROY, destroy_object,
         {handle(MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE)}},
        {"alloc-var", MLX5_IB_OBJECT_VAR, MLX5_IB_METHOD_VAR_OBJ_ALLOC, alloc_var,
         {handle(MLX5_IB_ATTR_VAR_OBJ_ALLOC_HANDLE),
          output(MLX5_IB_ATTR_VAR_OBJ_ALLOC_MMAP_OFFSET, 8),
          output(MLX5_IB_ATTR_VAR_OBJ_ALLOC_MMAP_LENGTH, 4),
          output(MLX5_IB_ATTR_VAR_OBJ_ALLOC_PAGE_ID, 4)}},
        {"destroy-var", MLX5_IB_OBJECT_VAR, MLX5_IB_METHOD_VAR_OBJ_DESTROY, destroy_object,
         {handle(MLX5_IB_ATTR_VAR_OBJ_DESTROY_HANDLE)}},
        {"query-var", MLX5_IB_OBJECT_VAR, kVarQuery, query_var,
         {handle(kQueryHandle), output(kQueryPageId, 4), output(kQueryOffset, 8),
          output(kQueryLength, 4)}},
    }, {}};
    // clang-format on
}

}  // namespace verbshare::sim
