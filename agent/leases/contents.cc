#include "agent/leases/contents.h"

namespace verbshare {
namespace {

using uverbs::Object;

// Bounds the work against a process that kept the fd and goes on making objects.
constexpr int kMaxPasses = 8;

// Whatever can refer to a page comes before it.
constexpr std::array kEmptyingOrder{
    Object::kFlow, Object::kDevx, Object::kQp, Object::kIndirectionTable, Object::kWq, Object::kSrq,
    Object::kCq,   Object::kUar,  Object::kVar};
constexpr size_t kPagesTurn = kEmptyingOrder.size() - 2;

}  // namespace

std::optional<Shortage> find_shortage(Nic& nic) {
    const auto context = nic.create_context();
    if (is_exhausted(context.code())) return Shortage::kContexts;
    if (context && is_exhausted((*context)->alloc_pd().code())) return Shortage::kPds;
    return std::nullopt;
}

Error error_for(Shortage shortage) {
    return fail(ENOSPC, shortage == Shortage::kPds ? "the device has no protection domain (PD) left"
                                                   : "the device has no room for another context");
}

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
    uint32_t losses = tolerable_losses(wanted.pages);
    const auto explain = [](const Error& error, const char* what) {
        if (!is_exhausted(error.code)) return error;
        return fail(ENOSPC, "the device has no ", what, " left (", error.cause(), ")");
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
    const auto type =
        stock.limits().blueflame ? uverbs::PageType::kBlueFlame : uverbs::PageType::kNonCached;
    while (contents.pages.size() < wanted.pages) {
        auto page = stock.move_page(context, type, losses);
        if (!page) return explain(page.error(), "page");
        contents.pages.push_back(*page);
    }
    return {};
}

bool Emptying::done() const {
    return next_type_ == kEmptyingOrder.size() && handles_.empty();
}

std::optional<Object> Emptying::step(Context& context) {
    if (handles_.empty()) {
        if (next_type_ == kPagesTurn) end_pass();
        const auto listed = context.list(kEmptyingOrder[next_type_++]);
        if (listed) handles_.assign(listed->rbegin(), listed->rend());
        // A list that failed may have hidden a queue.
        found_ += listed ? listed->size() : 1;
        return std::nullopt;
    }
    const Object type = kEmptyingOrder[next_type_ - 1];
    const uint32_t handle = handles_.back();
    handles_.pop_back();
    if (!context.destroy(type, handle)) return std::nullopt;
    ++destroyed_;
    return type;
}

// The kernel ignores the firmware's refusal to free a page that a queue uses, and the page would be
// lost. So if a queue will not go, the pages are left to the kernel's own teardown.
void Emptying::end_pass() {
    if (found_ == 0) return;
    next_type_ = destroyed_ > 0 && ++passes_ < kMaxPasses ? 0 : kPagesTurn + 1;
    found_ = destroyed_ = 0;
}

}  // namespace verbshare
