#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/fd.h"
#include "base/result.h"

// Kernel objects of an mlx5 context, by handle. `fd` is a uverbs fd. After a device reset, calls
// fail with EIO.
namespace verbshare::uverbs {

// Gives a newly opened fd a DEVX context with dynamic UARs, as mlx5dv_open_device does with
// MLX5DV_CONTEXT_FLAGS_DEVX, but takes no page. The context keeps this thread's capabilities.
Result<> create_devx_context(int fd);
// Succeeds only on a live mlx5 context that ibv_import_device would take.
Result<> query_context(int fd);

struct Pd {
    uint32_t handle;
    uint32_t number;
};
Result<Pd> alloc_pd(int fd);
// The firmware's number for the PD. ENOENT or EINVAL if the handle is not a PD's.
Result<uint32_t> query_pd(int fd, uint32_t handle);

// The address of an MR's first byte in a work request, which libibverbs does not keep.
Result<uint64_t> query_mr_iova(int fd, uint32_t handle);

// A UAR page or a VAR.
struct Mappable {
    uint32_t handle = 0;
    uint32_t page_id = 0;
    uint32_t length = 0;
    uint64_t mmap_offset = 0;
};

enum class PageType : uint8_t { kBlueFlame, kNonCached };
// ENOMEM or EAGAIN when the device has none left, and EOPNOTSUPP if it has no BlueFlame.
Result<Mappable> alloc_uar(int fd, PageType type);
// ENOSPC when the device has none left.
Result<Mappable> alloc_var(int fd);
// MLX5_IB_METHOD_VAR_OBJ_QUERY. Upstream withdrew it and may reuse its id for anything, so call it
// only where the user says that the kernel has it. EPROTONOSUPPORT if the id is unassigned.
Result<Mappable> query_var(int fd, uint32_t handle);

// The owners file stores these numbers, so the list only grows at its end.
enum class Object : uint8_t {
    kPd,
    kUar,
    kVar,
    kFlow,
    kDevx,
    kQp,
    kIndirectionTable,
    kWq,
    kSrq,
    kCq,
    kMr,
    kUmem,
    kAh,
    kMw,
    kXrcd,
    kDm,
    kCounters,
    kFlowAction,
    kFlowMatcher,
    kPacketPacing,
    kSteeringAnchor,
    kDmaHandle,
    kCompletionCounter,
};
inline constexpr size_t kObjectTypes = static_cast<size_t>(Object::kCompletionCounter) + 1;

inline constexpr size_t kMaxListedHandles = 16383;
// The start of `handles`, newest first. The kernel clips the total to the buffer, so a full buffer
// may hide more. A type that the device lacks has none.
Result<std::span<uint32_t>> list_handles(int fd, Object type, std::span<uint32_t> handles);
// EBUSY while another object uses it.
Result<> destroy(int fd, Object type, uint32_t handle);
Result<> detach_multicast(int fd, uint32_t qp_handle, const std::array<uint8_t, 16>& gid,
                          uint16_t lid);

// Becomes readable on port events and when the device goes.
Result<Fd> open_async_events(int fd);
// A completion channel. It does not keep the context alive, and polls as failed once that has died.
Result<Fd> open_completion_channel(int fd);

}  // namespace verbshare::uverbs
