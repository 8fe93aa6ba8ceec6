#include "native/lease/context_pages.h"

#include <rdma/mlx5_user_ioctl_verbs.h>

#include "base/unix_socket.h"
#include "native/lease/registers.h"

namespace verbshare::lease {
namespace {

using uverbs::find_attribute;

// Linux 7.1's MLX5_IB_ATTR_VAR_OBJ_ALLOC_FLAGS, which selects another pool than the lease's.
constexpr uint16_t kVarAllocFlags = 0x1004;

struct OutputIds {
    uint16_t handle;
    uint16_t offset;
    uint16_t length;
    uint16_t id;
};
constexpr OutputIds kPageOutputs{
    MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET,
    MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID};
constexpr OutputIds kVarOutputs{
    MLX5_IB_ATTR_VAR_OBJ_ALLOC_HANDLE, MLX5_IB_ATTR_VAR_OBJ_ALLOC_MMAP_OFFSET,
    MLX5_IB_ATTR_VAR_OBJ_ALLOC_MMAP_LENGTH, MLX5_IB_ATTR_VAR_OBJ_ALLOC_PAGE_ID};

void describe(ib_uverbs_ioctl_hdr& command, const OutputIds& ids, const wire::Page& page) {
    if (ib_uverbs_attr* handle = find_attribute(command, ids.handle)) handle->data = page.handle;
    uverbs::write_output(find_attribute(command, ids.offset), bytes_of(page.mmap_offset));
    uverbs::write_output(find_attribute(command, ids.length), bytes_of(page.length));
    uverbs::write_output(find_attribute(command, ids.id), bytes_of(page.id));
}

uint64_t value_of(ib_uverbs_ioctl_hdr& command, uint16_t id, uint64_t if_absent = UINT64_MAX) {
    const ib_uverbs_attr* attribute = find_attribute(command, id);
    return attribute != nullptr ? attribute->data : if_absent;
}

}  // namespace

std::optional<Kind> kind_asked_for(const ib_uverbs_ioctl_hdr& command) {
    if (is_method(command, MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_ALLOC)) return Kind::kPage;
    if (is_method(command, MLX5_IB_OBJECT_VAR, MLX5_IB_METHOD_VAR_OBJ_ALLOC)) return Kind::kVar;
    return std::nullopt;
}

bool wants_non_cached_page(ib_uverbs_ioctl_hdr& command) {
    return kind_asked_for(command) == Kind::kPage &&
           value_of(command, MLX5_IB_ATTR_UAR_OBJ_ALLOC_TYPE) == MLX5_IB_UAPI_UAR_ALLOC_TYPE_NC;
}

Answer ContextPages::answer(ib_uverbs_ioctl_hdr& command, bool begins) {
    if (const auto kind = kind_asked_for(command)) {
        return kind == Kind::kPage ? lend_page(command, begins) : lend_var(command);
    }
    if (is_method(command, MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_DESTROY)) {
        return take_back_page(value_of(command, MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE));
    }
    if (is_method(command, MLX5_IB_OBJECT_VAR, MLX5_IB_METHOD_VAR_OBJ_DESTROY)) {
        return take_back(Kind::kVar, value_of(command, MLX5_IB_ATTR_VAR_OBJ_DESTROY_HANDLE));
    }
    if (is_method(command, UVERBS_OBJECT_PD, UVERBS_METHOD_PD_DESTROY) &&
        value_of(command, UVERBS_ATTR_DESTROY_PD_HANDLE) == device_.header().pd_handle) {
        return fail(EPERM, "ibv_dealloc_pd on ", device_.label(),
                    ": all processes of the container share the lease's PD")
            .with_fix("unimport it instead");
    }
    return std::nullopt;
}

bool ContextPages::reserve(uint32_t pages, Reservation reservation) {
    // Without BlueFlame, libmlx5 asks for no page.
    if (device_.table.pages().empty()) return true;
    least_needed_ += fewest_pages(getpagesize());
    return claims_.reserve(pages, reservation);
}

void ContextPages::note_exported_var(uint32_t handle) {
    const auto vars = device_.table.vars();
    const auto var = std::ranges::find(vars, handle, &wire::Page::handle);
    if (var != vars.end()) claims_.note_exported_var(var - vars.begin());
}

Result<> ContextPages::lend_page(ib_uverbs_ioctl_hdr& command, bool begins) {
    const wire::Page* page = &device_.header().shared_page;
    if (begins) {
        ++contexts_;
    } else if (wants_non_cached_page(command)) {
        return fail(EOPNOTSUPP, "the lease on ", device_.label(),
                    " has no dedicated non-cached pages")
            .with_fix("use MLX5DV_UAR_ALLOC_TYPE_NC or _BF");
    } else if (device_.table.pages().empty()) {
        return no_blueflame(device_);
    } else {
        const auto index = claims_.claim(Kind::kPage);
        if (!index) return index.error();
        page = &device_.table.pages()[*index];
    }
    describe(command, kPageOutputs, *page);
    last_page_ = page->handle;
    return {};
}

Result<> ContextPages::lend_var(ib_uverbs_ioctl_hdr& command) {
    if (static_cast<uint32_t>(value_of(command, kVarAllocFlags, 0)) != 0) {
        return fail(EOPNOTSUPP, "the lease on ", device_.label(), " has only plain VARs")
            .with_fix("pass no flags to mlx5dv_alloc_var");
    }
    const auto index = claims_.claim(Kind::kVar);
    if (!index) return index.error();
    describe(command, kVarOutputs, device_.table.vars()[*index]);
    return {};
}

Answer ContextPages::take_back_page(uint64_t handle) {
    // When libmlx5 cannot map the page that it has just got, it destroys handle 0 by mistake. That
    // is the PD's handle, so it means no other page.
    if (handle == 0) {
        if (!last_page_) return Result<>();
        handle = *std::exchange(last_page_, std::nullopt);
    }
    if (handle != device_.header().shared_page.handle) return take_back(Kind::kPage, handle);
    --contexts_;
    return Result<>();
}

// libmlx5 asserts that a destroy succeeds, so this does even after a reset.
Answer ContextPages::take_back(Kind kind, uint64_t handle) {
    const auto entries = claims_.entries(kind);
    const auto entry = std::ranges::find(entries, handle, &wire::Page::handle);
    if (entry == entries.end()) return std::nullopt;
    claims_.release(kind, entry - entries.begin());
    return Result<>();
}

}  // namespace verbshare::lease
