#include "agent/leases/audit.h"

#include <algorithm>

#include "agent/grants/locked_ranges.h"

namespace verbshare {
namespace {

// How many of the first `count` slots are locked, in any of the rows that start at `rows`.
Result<uint32_t> count_claimed(int table, std::initializer_list<off_t> rows, size_t count) {
    std::vector<bool> claimed(count);
    for (const off_t row : rows) {
        const auto locked = locked_ranges(table, {row, row + static_cast<off_t>(count)}, count);
        if (!locked) return locked.error();
        for (const ByteRange& range : *locked) {
            std::fill(claimed.begin() + (range.begin - row), claimed.begin() + (range.end - row),
                      true);
        }
    }
    return std::count(claimed.begin(), claimed.end(), true);
}

bool all_exist(std::span<const wire::Page> made, const std::vector<uint32_t>& sorted_handles) {
    return std::ranges::all_of(made, [&](const wire::Page& page) {
        return std::ranges::binary_search(sorted_handles, page.handle);
    });
}

Result<ObjectCounts> count_objects(Context& context) {
    using uverbs::Object;
    ObjectCounts counts;
    for (const auto& [type, count] : {std::pair{Object::kQp, &counts.qps},
                                      {Object::kCq, &counts.cqs},
                                      {Object::kMr, &counts.mrs},
                                      {Object::kPd, &counts.pds},
                                      {Object::kDevx, &counts.devx_objects}}) {
        const auto handles = context.list(type);
        if (!handles) return handles.error();
        *count = handles->size();
    }
    return counts;
}

}  // namespace

Result<bool> has_its_pd(const Contents& contents) {
    auto number = contents.context->query_pd(contents.pd.handle);
    // These two are the kernel's words for a handle that is free, or names something else.
    if (!number && number.code() != ENOENT && number.code() != EINVAL) return number.error();
    return number && *number == contents.pd.number;
}

Result<Audit> audit(const Contents& contents, int table, Amount quota) {
    auto has_pd = has_its_pd(contents);
    if (!has_pd) return has_pd.error();
    auto pages = contents.context->list(uverbs::Object::kUar);
    if (!pages) return pages.error();
    auto vars = contents.context->list(uverbs::Object::kVar);
    if (!vars) return vars.error();
    std::sort(pages->begin(), pages->end());
    std::sort(vars->begin(), vars->end());

    const bool has_shared_page =
        contents.shared_page && all_exist({&*contents.shared_page, 1}, *pages);
    const Amount real{static_cast<uint32_t>(pages->size() - (has_shared_page ? 1 : 0)),
                      static_cast<uint32_t>(vars->size())};
    const auto claimed_pages = count_claimed(table, {wire::page_slot(0)}, quota.pages);
    if (!claimed_pages) return claimed_pages.error();
    const auto claimed_vars =
        count_claimed(table, {wire::var_slot(0), wire::mapped_var_slot(0)}, quota.vars);
    if (!claimed_vars) return claimed_vars.error();
    const auto non_cached = count_claimed(table, {wire::non_cached_page_slot(0)}, quota.pages);
    if (!non_cached) return non_cached.error();
    const auto objects = count_objects(*contents.context);
    if (!objects) return objects.error();
    Audit result{.used = {real.pages > quota.pages ? real.pages : *claimed_pages,
                          real.vars > quota.vars ? real.vars : *claimed_vars},
                 .non_cached_pages = *non_cached,
                 .objects = *objects};

    if (real.pages > quota.pages || real.vars > quota.vars) result.findings.push_back(kOverUse);
    if (!*has_pd) result.findings.push_back(kPdDestroyed);
    if (!has_shared_page || !all_exist(contents.pages, *pages))
        result.findings.push_back(kPageDestroyed);
    if (!all_exist(contents.vars, *vars)) result.findings.push_back(kVarDestroyed);
    return result;
}

}  // namespace verbshare
