#include "agent/leases/page_change.h"

#include "wire/owners.h"

namespace verbshare {
namespace {

// An agent that died in the middle of a change has left a page that nothing describes.
Result<uint32_t> find_undescribed_page(const Contents& contents) {
    const auto handles = contents.context->list(uverbs::Object::kUar);
    if (!handles) return handles.error();
    std::vector<wire::Page> known = contents.pages;
    known.push_back(contents.shared_page.value_or(wire::Page{}));
    std::ranges::sort(known, {}, &wire::Page::handle);
    for (const uint32_t handle : *handles) {
        if (!std::ranges::binary_search(known, handle, {}, &wire::Page::handle)) return handle;
    }
    return 0;
}

Result<wire::Page> replace_page(Contents& contents, uint32_t index, uverbs::PageType type,
                                Stock* stock, uint32_t spare) {
    Context& context = *contents.context;
    Result<uint32_t> old = std::exchange(contents.pages[index], {}).handle;
    if (*old == 0) old = find_undescribed_page(contents);
    if (!old) return old.error();
    const Result<> freed = *old != 0 ? context.destroy(uverbs::Object::kUar, *old) : Result<>();
    // With these two, a holder has destroyed it.
    if (!freed && freed.code() != ENOENT && freed.code() != EINVAL) return freed.error();
    const auto page = context.alloc_page(type);
    if (page) return describe_page(*page);
    if (!is_exhausted(page.code())) return page.error();

    // The kernel's count, so that the stock never pays for a page past the quota.
    const auto handles = context.list(uverbs::Object::kUar);
    if (stock != nullptr && spare-- > 0 && handles && handles->size() <= contents.pages.size()) {
        if (auto moved = stock->move_page(context, type, spare)) return moved;
    }
    return fail(ENOSPC, "the device did not give the freed page back, and has no other")
        .with_fix("end any process of this container that still maps it");
}

}  // namespace

Result<> change_page(Contents& contents, int owners_file, uint32_t index, Stock* stock,
                     uint32_t spare) {
    using wire::PageChange;
    if (index >= contents.pages.size()) return fail(EINVAL, "the lease has no page ", index);
    const auto owners = wire::map_owners(owners_file);
    if (!owners) return owners.error();
    PageChange& change = (*owners)->page_changes[index];
    uint32_t flags = change.flags;
    const bool non_cached = (flags & PageChange::kWantsNonCached) != 0;
    if (PageChange::is_settled_as(flags, non_cached)) return {};
    if (!change.flags.compare_exchange_strong(flags, flags | PageChange::kMissing))
        return fail(EAGAIN, "the page has another user by now");

    const auto type = non_cached ? uverbs::PageType::kNonCached : uverbs::PageType::kBlueFlame;
    const auto page = replace_page(contents, index, type, stock, spare);
    if (!page) return page.error();
    change.replacement = contents.pages[index] = *page;
    change.flags |= PageChange::kReplaced | PageChange::kIsNonCached;
    change.flags &= ~(PageChange::kMissing | (non_cached ? 0U : PageChange::kIsNonCached));
    return {};
}

Result<> read_page_changes(int owners_file, std::span<wire::Page> pages) {
    const auto owners = wire::map_owners(owners_file);
    if (!owners) return owners.error();
    if ((*owners)->changes_of_pages != wire::PageChanges::kMade) return {};
    for (size_t index = 0; index < pages.size(); ++index) {
        pages[index] = (*owners)->page_changes[index].current(pages[index]);
    }
    return {};
}

Result<> forbid_page_changes(int owners_file) {
    const auto owners = wire::map_owners(owners_file);
    if (!owners) return owners.error();
    if (wire::decide((*owners)->changes_of_pages, wire::PageChanges::kForbidden)) return {};
    return fail(EBUSY, "this container has used dedicated pages, which libverbshare 0.1.0 cannot")
        .with_fix("use the node's library in /run/verbshare/lib");
}

}  // namespace verbshare
