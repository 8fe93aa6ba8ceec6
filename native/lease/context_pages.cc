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

Result<> allow_dedicated_pages(const HeldDevice& device) {
    const Error none =
        fail(EOPNOTSUPP, "the lease on ", device.label(), " has no dedicated non-cached pages");
    if (device.table.pages().empty()) return none.with_fix("use MLX5DV_UAR_ALLOC_TYPE_NC");
    if (!device.owners) return none.with_fix("upgrade the node's agent, and restart the container");
    if (wire::decide(device.owners->changes_of_pages, wire::PageChanges::kMade)) return {};
    return none.with_fix("restart the container, with no library or agent of release 0.1.0");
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
        return take_back_var(value_of(command, MLX5_IB_ATTR_VAR_OBJ_DESTROY_HANDLE));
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
    if (!device_.has_blueflame()) return true;
    least_needed_ += fewest_pages(getpagesize());
    // Pages that were left non-cached change now, so that no QP will have to wait for the agent.
    for (size_t tries = 0; !claims_.reserve(pages, reservation); ++tries) {
        if (tries == device_.table.pages().size() || !restore_blueflame_page()) return false;
    }
    return true;
}

bool ContextPages::restore_blueflame_page() {
    const auto index = claims_.claim_changed_page();
    if (!index) return false;
    const auto changed = holding_->change_page(device_, *index, uverbs::PageType::kBlueFlame,
                                               IfAgentIsAway::kGiveUp);
    claims_.release(Kind::kPage, *index);
    return static_cast<bool>(changed);
}

void ContextPages::note_exported_var(uint32_t handle) {
    const auto vars = device_.table.vars();
    const auto var = std::ranges::find(vars, handle, &wire::Page::handle);
    if (var != vars.end()) claims_.note_exported_var(var - vars.begin());
}

Result<> ContextPages::lend_page(ib_uverbs_ioctl_hdr& command, bool begins) {
    using enum uverbs::PageType;
    if (begins) ++contexts_;
    const Result<wire::Page> page =
        begins ? Result<wire::Page>(device_.header().shared_page)
               : claim_page(wants_non_cached_page(command) ? kNonCached : kBlueFlame);
    if (!page) return page.error();
    describe(command, kPageOutputs, *page);
    last_page_ = page->handle;
    return {};
}

Result<wire::Page> ContextPages::claim_page(uverbs::PageType type) {
    const bool dedicated = type == uverbs::PageType::kNonCached;
    if (dedicated) {
        if (auto possible = allow_dedicated_pages(device_); !possible) return possible.error();
    } else if (!device_.has_blueflame()) {
        return no_blueflame(device_);
    }
    const auto index = dedicated ? claims_.claim_dedicated_page() : claims_.claim(Kind::kPage);
    if (!index) return index.error();
    if (!device_.page_is(*index, type)) {
        const auto changed = holding_->change_page(device_, *index, type, IfAgentIsAway::kWait);
        if (!changed) {
            claims_.release(Kind::kPage, *index);
            return changed.error().within("cannot make a page on ", device_.label(),
                                          dedicated ? " non-cached" : " BlueFlame again");
        }
    }
    if (dedicated) ++dedicated_;
    return device_.page(*index);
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

// libmlx5 asserts that a destroy succeeds, so these do even after a reset.
Answer ContextPages::take_back_page(uint64_t handle) {
    // When libmlx5 cannot map the page that it has just got, it destroys handle 0 by mistake. That
    // is the PD's handle, so it means no other page.
    const bool unused = handle == 0;
    if (unused) {
        if (!last_page_) return Result<>();
        handle = *std::exchange(last_page_, std::nullopt);
    }
    if (handle == device_.header().shared_page.handle) {
        if (--contexts_ != 0) release_returned_pages();
        return Result<>();
    }
    for (uint32_t index = 0; index < device_.table.pages().size(); ++index) {
        if (device_.page(index).handle != handle) continue;
        if (unused) {
            claims_.release(Kind::kPage, index);
        } else {
            returned_[index] = true;
        }
        return Result<>();
    }
    return std::nullopt;
}

void ContextPages::release_returned_pages() {
    for (uint32_t index = 0; index < device_.table.pages().size(); ++index) {
        if (returned_[index]) claims_.release(Kind::kPage, index);
    }
    returned_.reset();
}

Answer ContextPages::take_back_var(uint64_t handle) {
    const auto vars = device_.table.vars();
    const auto var = std::ranges::find(vars, handle, &wire::Page::handle);
    if (var == vars.end()) return std::nullopt;
    claims_.release(Kind::kVar, var - vars.begin());
    return Result<>();
}

}  // namespace verbshare::lease
