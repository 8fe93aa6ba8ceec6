// Protection domains, memory regions and umems.

#include <rdma/mlx5-abi.h>

#include "sim/driver/call.h"

namespace verbshare::sim {
namespace {

struct Mr : Object {
    static constexpr uint16_t kType = UVERBS_OBJECT_MR;
    explicit Mr(Device& device) : Object(kType), device(device) {}
    ~Mr() override {
        if (resource) device.regions.erase(resource->id);
    }

    Device& device;
    std::shared_ptr<Pd> pd;
};

struct UmemObject : Object {
    explicit UmemObject(Device& device) : Object(MLX5_IB_OBJECT_DEVX_UMEM), device(device) {}
    ~UmemObject() override {
        if (resource) device.umems.erase(resource->id);
    }

    Device& device;
};

// As ib_check_mr_access, on a device without on-demand paging.
void check_access(uint64_t access, uint64_t allowed) {
    constexpr uint64_t kRemoteChange =
        IB_UVERBS_ACCESS_REMOTE_WRITE | IB_UVERBS_ACCESS_REMOTE_ATOMIC;
    require((access & ~allowed) == 0, EINVAL);
    require((access & kRemoteChange) == 0 || (access & IB_UVERBS_ACCESS_LOCAL_WRITE) != 0, EINVAL);
    require((access & IB_UVERBS_ACCESS_ON_DEMAND) == 0, EOPNOTSUPP);
}

void alloc_pd(Call& call) {
    auto pd = std::make_shared<Pd>();
    pd->resource = call.device.firmware.create(Kind::kPd, call.context.uctx);
    require(call.length(UVERBS_ATTR_UHW_OUT) >= sizeof(mlx5_ib_alloc_pd_resp), EFAULT);
    call.out(UVERBS_ATTR_UHW_OUT, mlx5_ib_alloc_pd_resp{pd->resource->id});
    call.out(UVERBS_ATTR_CORE_OUT, call.create(std::move(pd)));
}

void query_pd(Call& call) {
    call.out(MLX5_IB_ATTR_QUERY_PD_RESP_PDN,
             call.object<Pd>(MLX5_IB_ATTR_QUERY_PD_HANDLE)->resource->id);
}

void dealloc_pd(Call& call) {
    call.context.remove(call.in<uint32_t>(UVERBS_ATTR_CORE_IN), Pd::kType);
}

void reg_mr(Call& call) {
    Device& device = call.device;
    const auto request = call.in<ib_uverbs_reg_mr>(UVERBS_ATTR_CORE_IN);
    require(request.start % kAdapterPage == request.hca_va % kAdapterPage, EINVAL);
    check_access(request.access_flags, 0xff | IB_UVERBS_ACCESS_OPTIONAL_RANGE);
    auto mr = std::make_shared<Mr>(device);
    mr->pd = call.context.find_for_write<Pd>(request.pd_handle);
    auto memory = std::make_shared<Pinned>(call.memory, request.start, request.length);
    mr->resource = device.firmware.create(Kind::kMkey, nullptr);
    const uint32_t key = mr->resource->id << 8 | ++device.next_key_variant;
    device.regions[mr->resource->id] = {.key = key,
                                        .pd = mr->pd->resource->id,
                                        .access = request.access_flags | kLocalRead,
                                        .start = request.hca_va,
                                        .length = request.length,
                                        .memory = std::move(memory)};
    call.out(UVERBS_ATTR_CORE_OUT, ib_uverbs_reg_mr_resp{call.create(std::move(mr)), key, key});
}

void query_mr(Call& call) {
    const auto mr = call.object<Mr>(UVERBS_ATTR_QUERY_MR_HANDLE);
    const Region& region = call.device.regions.at(mr->resource->id);
    call.out(UVERBS_ATTR_QUERY_MR_RESP_LKEY, region.key);
    call.out(UVERBS_ATTR_QUERY_MR_RESP_RKEY, region.key);
    call.out(UVERBS_ATTR_QUERY_MR_RESP_LENGTH, region.length);
    call.out(UVERBS_ATTR_QUERY_MR_RESP_IOVA, region.start);
}

void dereg_mr(Call& call) {
    call.context.remove(call.in<uint32_t>(UVERBS_ATTR_CORE_IN), Mr::kType);
}

void reg_umem(Call& call) {
    require(call.context.uctx != nullptr, EINVAL);
    const auto access = call.in<uint64_t>(MLX5_IB_ATTR_DEVX_UMEM_REG_ACCESS);
    check_access(access,
                 kLocalWrite | kRemoteWrite | kRemoteRead | IB_UVERBS_ACCESS_RELAXED_ORDERING);
    auto memory =
        std::make_shared<Pinned>(call.memory, call.in<uint64_t>(MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR),
                                 call.in<uint64_t>(MLX5_IB_ATTR_DEVX_UMEM_REG_LEN));
    auto umem = std::make_shared<UmemObject>(call.device);
    umem->resource = call.device.firmware.create(Kind::kUmem, call.context.uctx);
    call.device.umems[umem->resource->id] = {std::move(memory), (access & kLocalWrite) != 0};
    call.out(MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID, umem->resource->id);
    call.create(MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE, std::move(umem));
}

}  // namespace

Methods memory_methods() {
    // clang-format off
    return {{
        {"query-pd", Pd::kType, MLX5_IB_METHOD_PD_QUERY, query_pd,
         {handle(MLX5_IB_ATTR_QUERY_PD_HANDLE), output(MLX5_IB_ATTR_QUERY_PD_RESP_PDN, 4)}},
        {"destroy-pd", Pd::kType, UVERBS_METHOD_PD_DESTROY, destroy_object,
         {handle(UVERBS_ATTR_DESTROY_PD_HANDLE)}},
        {"query-mr", Mr::kType, UVERBS_METHOD_QUERY_MR, query_mr,
         {handle(UVERBS_ATTR_QUERY_MR_HANDLE),
          output(UVERBS_ATTR_QUERY_MR_RESP_LKEY, 4),
          output(UVERBS_ATTR_QUERY_MR_RESP_RKEY, 4),
          output(UVERBS_ATTR_QUERY_MR_RESP_LENGTH, 8),
          output(UVERBS_ATTR_QUERY_MR_RESP_IOVA, 8).optional()}},
        {"destroy-mr", Mr::kType, UVERBS_METHOD_MR_DESTROY, destroy_object,
         {handle(UVERBS_ATTR_DESTROY_MR_HANDLE)}},
        {"reg-umem", MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_REG, reg_umem,
         {handle(MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE),
          input(MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR, 8),
          input(MLX5_IB_ATTR_DEVX_UMEM_REG_LEN, 8),
          flags(MLX5_IB_ATTR_DEVX_UMEM_REG_ACCESS).optional(),
          constant(MLX5_IB_ATTR_DEVX_UMEM_REG_PGSZ_BITMAP).optional(),
          output(MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID, 4)}},
        {"destroy-umem", MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_DEREG, destroy_object,
         {handle(MLX5_IB_ATTR_DEVX_UMEM_DEREG_HANDLE)}},
    }, {
        {"alloc-pd", IB_USER_VERBS_CMD_ALLOC_PD, alloc_pd,
         sizeof(ib_uverbs_alloc_pd), sizeof(ib_uverbs_alloc_pd_resp)},
        {"destroy-pd", IB_USER_VERBS_CMD_DEALLOC_PD, dealloc_pd, sizeof(ib_uverbs_dealloc_pd), 0},
        {"reg-mr", IB_USER_VERBS_CMD_REG_MR, reg_mr,
         sizeof(ib_uverbs_reg_mr), sizeof(ib_uverbs_reg_mr_resp)},
        {"destroy-mr", IB_USER_VERBS_CMD_DEREG_MR, dereg_mr, sizeof(ib_uverbs_dereg_mr), 0},
    }};
    // clang-format on
}

}  // namespace verbshare::sim
