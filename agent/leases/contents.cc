#include "agent/leases/contents.h"

namespace verbshare {
namespace {

using uverbs::Object;

// Bounds the work against a process that kept the fd and goes on making objects.
constexpr int kMaxSweeps = 8;

std::vector<uint32_t> handles_of(Context& context, Object type) {
    auto handles = context.list(type);
    return handles ? std::move(*handles) : std::vector<uint32_t>{};
}

// Destroys whatever can refer to a page, and says whether all of it has gone.
bool destroy_queues(Context& context) {
    for (int sweep = 0; sweep < kMaxSweeps; ++sweep) {
        size_t found = 0;
        size_t destroyed = 0;
        for (const Object type :
             {Object::kFlow, Object::kDevx, Object::kQp, Object::kIndirectionTable, Object::kWq,
              Object::kSrq, Object::kCq}) {
            auto handles = context.list(type);
            if (!handles) return false;
            found += handles->size();
            for (const uint32_t handle : *handles) {
                if (context.destroy(type, handle)) ++destroyed;
            }
        }
        if (found == 0 || destroyed == 0) return found == 0;
    }
    return false;
}

}  // namespace

Result<> fill(Contents& contents, Nic& nic, Stock& stock, Amount wanted) {
    if (!contents.context) {
        auto context = nic.create_context();
        if (!context) return context.error();
        contents.context = std::move(*context);
        auto pd = contents.context->alloc_pd();
        if (!pd) return pd.error();
        contents.pd = *pd;
    }

    Context& context = *contents.context;
    // Enough to get past a neighbour that retries now and then, without feeding it the whole stock.
    uint32_t losses = 4 + wanted.pages / 8;
    const auto explain = [](const Error& error, const char* what) {
        if (!is_exhausted(error.code)) return error;
        return fail(ENOSPC, "the device has no ", what, " left (", error.message, ")")
            .with_fix("stop the process outside verbshare that took the reserved ones");
    };
    while (contents.vars.size() < wanted.vars) {
        auto var = stock.move_var(context, losses);
        if (!var) return explain(var.error(), "VAR");
        contents.vars.push_back(*var);
    }
    if (!contents.shared_page) {
        auto page = stock.move_page(context, uverbs::PageType::kNonCached, losses);
        if (!page) return explain(page.error(), "page");
        contents.shared_page = *page;
    }
    while (contents.pages.size() < wanted.pages) {
        auto page = stock.move_page(context, uverbs::PageType::kBlueFlame, losses);
        if (!page) return explain(page.error(), "page");
        contents.pages.push_back(*page);
    }
    return {};
}

void empty(Context& context, const std::function<void(Object)>& reclaim) {
    const auto free_each = [&](Object type) {
        for (const uint32_t handle : handles_of(context, type)) {
            if (context.destroy(type, handle)) reclaim(type);
        }
    };
    // The kernel ignores the firmware's refusal to free a page that a queue uses, and the page
    // would be lost. If a queue will not go, the kernel's own teardown frees the pages after it.
    if (destroy_queues(context)) free_each(Object::kUar);
    free_each(Object::kVar);
}

}  // namespace verbshare
