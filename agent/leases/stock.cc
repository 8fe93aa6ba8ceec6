#include "agent/leases/stock.h"

#include <algorithm>

namespace verbshare {
namespace {

Result<> unless_exhausted(const Error& error) {
    if (is_exhausted(error.code)) return {};
    return error;
}

}  // namespace

Result<> Stock::adjust(Amount wanted) {
    for (; pages_.size() > wanted.pages; pages_.pop_back()) {
        if (auto freed = context_->destroy(uverbs::Object::kUar, pages_.back()); !freed)
            return freed;
    }
    while (whole_var_pages_ > wanted.vars) {
        const uint64_t page = std::find_if(vars_.rbegin(), vars_.rend(), [this](const auto& entry) {
                                  return is_whole(entry.first);
                              })->first;
        while (vars_.contains(page)) {
            if (auto freed = free_var_in(page); !freed) return freed;
        }
    }

    while (pages_.size() < wanted.pages) {
        // The type only chooses how a page is mapped, and this one works on every device.
        auto page = context_->alloc_page(uverbs::PageType::kNonCached);
        if (!page && !is_exhausted(page.code())) return page.error();
        if (!page) break;
        pages_.push_back(page->handle);
    }
    while (whole_var_pages_ < std::min(wanted.vars, limits_.var_count)) {
        if (auto added = add_var(); !added) return unless_exhausted(added.error());
    }
    return {};
}

Result<wire::Page> Stock::move_page(Context& into, uverbs::PageType type, uint32_t& losses) {
    for (;; --losses) {
        const bool from_stock = !pages_.empty();
        if (from_stock) {
            auto freed = context_->destroy(uverbs::Object::kUar, pages_.back());
            if (!freed) return freed.error();
            pages_.pop_back();
        }
        auto page = into.alloc_page(type);
        if (page) return describe_page(*page);
        if (!from_stock || losses == 0 || !is_exhausted(page.code())) return page.error();
    }
}

Result<wire::Page> Stock::move_var(Context& into, uint32_t& losses) {
    const bool pages_are_shared = limits_.var_stride < limits_.page_bytes;
    for (;; --losses) {
        const auto whole =
            std::ranges::find_if(vars_, [this](auto& at) { return is_whole(at.first); });
        const bool from_stock = whole != vars_.end();
        const uint64_t page = from_stock ? whole->first : 0;
        if (from_stock) {
            if (auto freed = free_var_in(page); !freed) return freed.error();
        } else if (pages_are_shared) {
            return fail(ENOSPC, "no VAR has a page to itself");
        }

        auto var = into.alloc_var();
        if (var && (!pages_are_shared || page_of(var->page_id) == page)) {
            const uint64_t position =
                limits_.var_offset + uint64_t{var->page_id} * limits_.var_stride;
            return describe_page(*var, position % limits_.page_bytes);
        }
        if (var) {
            // The kernel gives the lowest free VAR, and that lay in somebody else's page. Fill
            // every such gap, so that the next one freed is the lowest.
            if (auto freed = into.destroy(uverbs::Object::kVar, var->handle); !freed)
                return freed.error();
            while (!is_whole(page) && add_var()) {
            }
            var = fail(ENOSPC, "no VAR has a page to itself");
        }
        if (!from_stock || losses == 0 || !is_exhausted(var.code())) return var.error();
    }
}

uint64_t Stock::page_of(uint32_t var_index) const {
    return (limits_.var_offset + uint64_t{var_index} * limits_.var_stride) / limits_.page_bytes;
}

bool Stock::is_whole(uint64_t page) const {
    const auto vars_before = [this](uint64_t position) {
        if (position <= limits_.var_offset) return uint64_t{0};
        const uint64_t span = position - limits_.var_offset;
        return std::min<uint64_t>(limits_.var_count,
                                  (span + limits_.var_stride - 1) / limits_.var_stride);
    };
    const auto held = vars_.find(page);
    return held != vars_.end() &&
           held->second.size() == vars_before((page + 1) * limits_.page_bytes) -
                                      vars_before(page * limits_.page_bytes);
}

Result<> Stock::add_var() {
    auto var = context_->alloc_var();
    if (!var) return var.error();
    note_var(page_of(var->page_id), var->handle);
    return {};
}

void Stock::note_var(uint64_t page, uint32_t handle) {
    vars_[page].push_back(handle);
    if (is_whole(page)) ++whole_var_pages_;
}

Result<> Stock::free_var_in(uint64_t page) {
    std::vector<uint32_t>& handles = vars_.at(page);
    if (auto freed = context_->destroy(uverbs::Object::kVar, handles.back()); !freed) return freed;
    if (is_whole(page)) --whole_var_pages_;
    handles.pop_back();
    if (handles.empty()) vars_.erase(page);
    return {};
}

}  // namespace verbshare
