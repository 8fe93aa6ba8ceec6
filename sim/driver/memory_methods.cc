// Protection domains, memory regions, windows and umems.

#include <infiniband/verbs.h>
#include <rdma/mlx5-abi.h>

#include "sim/driver/call.h"

namespace verbshare::sim {
namespace {

namespace mkc = model::mkey;

// What a region is registered with.
struct Registration {
    std::shared_ptr<Pd> pd;
    uint32_t access;
    uint64_t start;  // as work requests address it
    uint64_t length;
    model::Window memory;
    bool writable;  // as it was pinned
};

struct Mr : Object {
    static constexpr uint16_t kType = UVERBS_OBJECT_MR;
    Mr() : Object(kType) {}

    Registration registration{};
    uint32_t key = 0;
};

struct Mw : Object {
    static constexpr uint16_t kType = UVERBS_OBJECT_MW;
    Mw() : Object(kType) {}

    std::shared_ptr<Pd> pd;
};

constexpr uint64_t kRegionAccess = 0xff | IB_UVERBS_ACCESS_OPTIONAL_RANGE;
constexpr uint32_t kPlainAccess = IB_UVERBS_ACCESS_LOCAL_WRITE | IB_UVERBS_ACCESS_REMOTE_WRITE |
                                  IB_UVERBS_ACCESS_REMOTE_READ | IB_UVERBS_ACCESS_RELAXED_ORDERING;

bool may_write(uint32_t access) {
    return (access & (IB_UVERBS_ACCESS_LOCAL_WRITE | IB_UVERBS_ACCESS_MW_BIND)) != 0;
}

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

// Gives the object a key with the context in `command`, and returns that key.
uint32_t create_key(Device& device, Object& object, Bytes command, const model::Window& memory) {
    const uint8_t variant = ++device.next_key_variant;
    set(command, mkc::kVariant, variant);
    set(command, mkc::kQp, mkc::kAnyQp);
    set(command, mkc::kLocalRead, 1);
    set(command, mkc::kReconfigurable, 1);
    object.resource = device.firmware.create(Kind::kMkey, nullptr, {}, command, {{memory}});
    return object.resource->id << 8 | variant;
}

void describe_rights(const Registration& registration, Bytes& context) {
    const auto has = [&](uint32_t right) { return (registration.access & right) != 0; };
    set(context, mkc::kPd, registration.pd->resource->id);
    set(context, mkc::kLocalWrite, has(IB_UVERBS_ACCESS_LOCAL_WRITE));
    set(context, mkc::kRemoteWrite, has(IB_UVERBS_ACCESS_REMOTE_WRITE));
    set(context, mkc::kRemoteRead, has(IB_UVERBS_ACCESS_REMOTE_READ));
    set(context, mkc::kAtomic, has(IB_UVERBS_ACCESS_REMOTE_ATOMIC));
}

void register_region(Device& device, Mr& mr, Registration registration) {
    Bytes command = model::make_command(model::kCreateMkey);
    set(command, mkc::kModeLow, mkc::kPageList);
    set(command, mkc::kStart, registration.start);
    set(command, mkc::kLength, registration.length);
    describe_rights(registration, command);
    mr.key = create_key(device, mr, std::move(command), registration.memory);
    mr.registration = std::move(registration);
}

void reg_mr(Call& call) {
    const auto request = call.in<ib_uverbs_reg_mr>(UVERBS_ATTR_CORE_IN);
    require(request.start % kAdapterPage == request.hca_va % kAdapterPage, EINVAL);
    check_access(request.access_flags, kRegionAccess);
    auto mr = std::make_shared<Mr>();
    register_region(
        call.device, *mr,
        {call.context.find_for_write<Pd>(request.pd_handle), request.access_flags, request.hca_va,
         request.length, pin(call.memory, request.start, request.length),
         may_write(request.access_flags)});
    const uint32_t key = mr->key;
    call.out(UVERBS_ATTR_CORE_OUT, ib_uverbs_reg_mr_resp{call.create(std::move(mr)), key, key});
}

// The driver changes a region's PD and plain rights in place, and makes a new key for all else.
void rereg_mr(Call& call) {
    const auto request = call.in<ib_uverbs_rereg_mr>(UVERBS_ATTR_CORE_IN);
    const auto changes = [flags = request.flags](uint32_t part) { return (flags & part) != 0; };
    const bool moves = changes(IBV_REREG_MR_CHANGE_TRANSLATION);
    require(request.flags != 0, EINVAL);
    require(!changes(~IBV_REREG_MR_FLAGS_SUPPORTED), EOPNOTSUPP);
    require(!moves || request.start % kAdapterPage == request.hca_va % kAdapterPage, EINVAL);
    const auto mr = call.context.find<Mr>(request.mr_handle);
    Registration wanted = mr->registration;
    if (changes(IBV_REREG_MR_CHANGE_ACCESS)) {
        check_access(request.access_flags, kRegionAccess);
        wanted.access = request.access_flags;
    }
    if (changes(IBV_REREG_MR_CHANGE_PD)) wanted.pd = call.context.find<Pd>(request.pd_handle);
    if (moves) {
        wanted = {wanted.pd,
                  wanted.access,
                  request.hca_va,
                  request.length,
                  pin(call.memory, request.start, request.length),
                  may_write(wanted.access)};
    }
    require(wanted.writable || !may_write(wanted.access), EACCES);
    if (moves || ((wanted.access ^ mr->registration.access) & ~kPlainAccess) != 0) {
        register_region(call.device, *mr, std::move(wanted));
    } else {
        describe_rights(wanted, call.device.nic.keys.by_index.at(mr->resource->id).context);
        mr->registration = std::move(wanted);
    }
    call.out(UVERBS_ATTR_CORE_OUT, ib_uverbs_rereg_mr_resp{mr->key, mr->key});
}

void query_mr(Call& call) {
    const auto mr = call.object<Mr>(UVERBS_ATTR_QUERY_MR_HANDLE);
    call.out(UVERBS_ATTR_QUERY_MR_RESP_LKEY, mr->key);
    call.out(UVERBS_ATTR_QUERY_MR_RESP_RKEY, mr->key);
    call.out(UVERBS_ATTR_QUERY_MR_RESP_LENGTH, mr->registration.length);
    call.out(UVERBS_ATTR_QUERY_MR_RESP_IOVA, mr->registration.start);
}

void dereg_mr(Call& call) {
    call.context.remove(call.in<uint32_t>(UVERBS_ATTR_CORE_IN), Mr::kType);
}

// A window is an indirect key that names nothing until a work request binds it.
void alloc_mw(Call& call) {
    const auto request = call.in<ib_uverbs_alloc_mw>(UVERBS_ATTR_CORE_IN);
    const uint32_t ranges =
        std::max<uint32_t>(call.in<mlx5_ib_alloc_mw>(UVERBS_ATTR_UHW_IN).num_klms, 1);
    auto mw = std::make_shared<Mw>();
    mw->pd = call.context.find_for_write<Pd>(request.pd_handle);
    require(request.mw_type == IBV_MW_TYPE_1 || request.mw_type == IBV_MW_TYPE_2, EINVAL);
    Bytes command = model::make_command(model::kCreateMkey);
    set(command, mkc::kFree, 1);
    set(command, mkc::kModeLow, mkc::kIndirect);
    set(command, mkc::kListCapacity, (ranges + 3) / 4 * 4);
    set(command, mkc::kPd, mw->pd->resource->id);
    set(command, mkc::kRemoteInvalidation, request.mw_type == IBV_MW_TYPE_2);
    const uint32_t key = create_key(call.device, *mw, std::move(command), {});
    call.out(UVERBS_ATTR_CORE_OUT, ib_uverbs_alloc_mw_resp{call.create(std::move(mw)), key});
}

void reg_umem(Call& call) {
    require(call.context.uctx != nullptr, EINVAL);
    const auto access = call.in<uint64_t>(MLX5_IB_ATTR_DEVX_UMEM_REG_ACCESS);
    check_access(access, kPlainAccess);
    const model::Window memory =
        pin(call.memory, call.in<uint64_t>(MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR),
            call.in<uint64_t>(MLX5_IB_ATTR_DEVX_UMEM_REG_LEN));
    Bytes command = model::make_command(model::kCreateUmem);
    set(command, model::umem::kWritable, may_write(access));
    auto umem = std::make_shared<Object>(MLX5_IB_OBJECT_DEVX_UMEM);
    umem->resource =
        call.device.firmware.create(Kind::kUmem, call.context.uctx, {}, command, {{memory}});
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
        {"destroy-mw", Mw::kType, UVERBS_METHOD_MW_DESTROY, destroy_object,
         {handle(UVERBS_ATTR_DESTROY_MW_HANDLE)}},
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
        {"rereg-mr", IB_USER_VERBS_CMD_REREG_MR, rereg_mr,
         sizeof(ib_uverbs_rereg_mr), sizeof(ib_uverbs_rereg_mr_resp)},
        {"alloc-mw", IB_USER_VERBS_CMD_ALLOC_MW, alloc_mw,
         sizeof(ib_uverbs_alloc_mw), sizeof(ib_uverbs_alloc_mw_resp)},
    }};
    // clang-format on
}

}  // namespace verbshare::sim
