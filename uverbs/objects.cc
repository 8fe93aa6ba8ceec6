#include "uverbs/objects.h"

#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_verbs.h>

#include "uverbs/command.h"
#include "uverbs/object_codes.h"

namespace verbshare::uverbs {
namespace {

// No released header has these.
constexpr uint16_t kVarQueryMethod = 0x1002;
enum : uint16_t { kVarQueryHandle = 0x1000, kVarQueryPageId, kVarQueryOffset, kVarQueryLength };

// A command of the write() interface, which a passed fd accepts only inside an ioctl.
template <typename Request, typename Response>
Command legacy(const char* name, uint32_t number, const Request& request, Response& response) {
    Command command(name, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE);
    command.constant(UVERBS_ATTR_WRITE_CMD, number)
        .input_of(UVERBS_ATTR_CORE_IN, request)
        .output_of(UVERBS_ATTR_CORE_OUT, response);
    return command;
}

}  // namespace

Result<> create_devx_context(int fd) {
    // The register counts are checked, and then unused with dynamic UARs.
    const mlx5_ib_alloc_ucontext_req_v2 request{
        .total_num_bfregs = 16,
        .num_low_latency_bfregs = 4,
        .flags = MLX5_IB_ALLOC_UCTX_DEVX,
        .max_cqe_version = 1,
        .lib_caps = MLX5_LIB_CAP_4K_UAR | MLX5_LIB_CAP_DYN_UAR};
    mlx5_ib_alloc_ucontext_resp response{};
    uint32_t vectors = 0;
    uint64_t support = 0;
    return Command("GET_CONTEXT with DEVX", UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT)
        .output_of(UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, vectors)
        .output_of(UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT, support)
        .input_of(UVERBS_ATTR_UHW_IN, request)
        .output_of(UVERBS_ATTR_UHW_OUT, response)
        .run(fd);
}

Result<> query_context(int fd) {
    mlx5_ib_alloc_ucontext_resp response{};
    uint32_t vectors = 0;
    uint64_t support = 0;
    auto queried = Command("QUERY_CONTEXT", UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_CONTEXT)
                       .output_of(UVERBS_ATTR_QUERY_CONTEXT_NUM_COMP_VECTORS, vectors)
                       .output_of(UVERBS_ATTR_QUERY_CONTEXT_CORE_SUPPORT, support)
                       .output_of(MLX5_IB_ATTR_QUERY_CONTEXT_RESP_UCTX, response)
                       .run(fd);
    if (queried && response.tot_bfregs != 0) return fail(EINVAL, "the context has static UARs");
    return queried;
}

Result<Pd> alloc_pd(int fd) {
    ib_uverbs_alloc_pd_resp response{};
    mlx5_ib_alloc_pd_resp driver_response{};
    const uint64_t request = reinterpret_cast<uintptr_t>(&response);
    auto made = legacy("ALLOC_PD", IB_USER_VERBS_CMD_ALLOC_PD, request, response)
                    .output_of(UVERBS_ATTR_UHW_OUT, driver_response)
                    .run(fd);
    if (!made) return made.error();
    return Pd{response.pd_handle, driver_response.pdn};
}

Result<uint32_t> query_pd(int fd, uint32_t handle) {
    uint32_t number = 0;
    auto queried = Command("PD_QUERY", UVERBS_OBJECT_PD, MLX5_IB_METHOD_PD_QUERY)
                       .handle(MLX5_IB_ATTR_QUERY_PD_HANDLE, handle)
                       .output_of(MLX5_IB_ATTR_QUERY_PD_RESP_PDN, number)
                       .run(fd);
    if (!queried) return queried.error();
    return number;
}

Result<uint64_t> query_mr_iova(int fd, uint32_t handle) {
    // The kernel insists on the other outputs.
    uint32_t lkey = 0;
    uint32_t rkey = 0;
    uint64_t length = 0;
    uint64_t iova = 0;
    auto queried = Command("QUERY_MR", UVERBS_OBJECT_MR, UVERBS_METHOD_QUERY_MR)
                       .handle(UVERBS_ATTR_QUERY_MR_HANDLE, handle)
                       .output_of(UVERBS_ATTR_QUERY_MR_RESP_LKEY, lkey)
                       .output_of(UVERBS_ATTR_QUERY_MR_RESP_RKEY, rkey)
                       .output_of(UVERBS_ATTR_QUERY_MR_RESP_LENGTH, length)
                       .output_of(UVERBS_ATTR_QUERY_MR_RESP_IOVA, iova)
                       .run(fd);
    if (!queried) return queried.error();
    return iova;
}

Result<Mappable> alloc_uar(int fd, PageType type) {
    Mappable page;
    Command command("UAR_ALLOC", MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_ALLOC);
    command.handle(MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE)
        .constant(MLX5_IB_ATTR_UAR_OBJ_ALLOC_TYPE, type == PageType::kBlueFlame
                                                       ? MLX5_IB_UAPI_UAR_ALLOC_TYPE_BF
                                                       : MLX5_IB_UAPI_UAR_ALLOC_TYPE_NC)
        .output_of(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET, page.mmap_offset)
        .output_of(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, page.length)
        .output_of(MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID, page.page_id);
    if (auto made = command.run(fd); !made) return made.error();
    page.handle = command.value(MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE);
    return page;
}

Result<Mappable> alloc_var(int fd) {
    Mappable var;
    Command command("VAR_ALLOC", MLX5_IB_OBJECT_VAR, MLX5_IB_METHOD_VAR_OBJ_ALLOC);
    command.handle(MLX5_IB_ATTR_VAR_OBJ_ALLOC_HANDLE)
        .output_of(MLX5_IB_ATTR_VAR_OBJ_ALLOC_MMAP_OFFSET, var.mmap_offset)
        .output_of(MLX5_IB_ATTR_VAR_OBJ_ALLOC_MMAP_LENGTH, var.length)
        .output_of(MLX5_IB_ATTR_VAR_OBJ_ALLOC_PAGE_ID, var.page_id);
    if (auto made = command.run(fd); !made) return made.error();
    var.handle = command.value(MLX5_IB_ATTR_VAR_OBJ_ALLOC_HANDLE);
    return var;
}

Result<Mappable> query_var(int fd, uint32_t handle) {
    Mappable var{.handle = handle};
    auto queried = Command("VAR_OBJ_QUERY", MLX5_IB_OBJECT_VAR, kVarQueryMethod)
                       .handle(kVarQueryHandle, handle)
                       .output_of(kVarQueryPageId, var.page_id)
                       .output_of(kVarQueryOffset, var.mmap_offset)
                       .output_of(kVarQueryLength, var.length)
                       .run(fd);
    if (!queried) return queried.error();
    return var;
}

Result<std::span<uint32_t>> list_handles(int fd, Object type, std::span<uint32_t> handles) {
    handles = handles.first(std::min(handles.size(), kMaxListedHandles));
    uint32_t total = 0;
    auto listed = Command("INFO_HANDLES", UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INFO_HANDLES)
                      .constant(UVERBS_ATTR_INFO_OBJECT_ID, codes_of(type).id)
                      .output_of(UVERBS_ATTR_INFO_TOTAL_HANDLES, total)
                      .output(UVERBS_ATTR_INFO_HANDLES_LIST, std::as_writable_bytes(handles))
                      .run(fd);
    if (!listed && listed.code() != ENOENT) return listed.error();
    return handles.first(std::min<size_t>(total, handles.size()));
}

Result<> destroy(int fd, Object type, uint32_t handle) {
    const ObjectCodes& codes = codes_of(type);
    const uint16_t attribute = handle_attribute(codes.destroy_method);
    std::array<std::byte, 8> response{};
    Command command("DESTROY", codes.id, codes.destroy_method);
    command.handle(attribute, handle);
    if (codes.response_size != 0) {
        command.output(attribute + 1, std::span(response).first(codes.response_size));
    }
    return command.run(fd);
}

Result<> detach_multicast(int fd, uint32_t qp_handle, const std::array<uint8_t, 16>& gid,
                          uint16_t lid) {
    ib_uverbs_detach_mcast request{.qp_handle = qp_handle, .mlid = lid};
    std::ranges::copy(gid, request.gid);
    return Command("DETACH_MCAST", UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE)
        .constant(UVERBS_ATTR_WRITE_CMD, IB_USER_VERBS_CMD_DETACH_MCAST)
        .input_of(UVERBS_ATTR_CORE_IN, request)
        .run(fd);
}

Result<Fd> open_async_events(int fd) {
    Command command("ASYNC_EVENT_ALLOC", UVERBS_OBJECT_ASYNC_EVENT,
                    UVERBS_METHOD_ASYNC_EVENT_ALLOC);
    if (auto made = command.handle(UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE).run(fd); !made) {
        return made.error();
    }
    return Fd(static_cast<int>(command.value(UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE)));
}

Result<Fd> open_completion_channel(int fd) {
    ib_uverbs_create_comp_channel_resp response{};
    const uint64_t request = reinterpret_cast<uintptr_t>(&response);
    auto made =
        legacy("CREATE_COMP_CHANNEL", IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, request, response)
            .run(fd);
    if (!made) return made.error();
    return Fd(static_cast<int>(response.fd));
}

}  // namespace verbshare::uverbs
