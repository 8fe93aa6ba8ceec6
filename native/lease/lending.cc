#include "native/lease/lending.h"

#include "native/lease/context_pages.h"
#include "native/lease/export_hooks.h"
#include "native/lease/memlock.h"
#include "native/lease/owned.h"
#include "native/lease/page_budget.h"
#include "native/lease/peak_usage.h"

namespace verbshare::lease {
namespace {

struct Loan {
    Loan(int context_fd, Holding::Match match, Opening opening, Loan* older)
        : fd(context_fd),
          pages(std::move(match)),
          owner(pages.holding(), pages.device(), opening),
          next(older) {
        pages.set_user(owner.page_user());
    }

    int fd;
    ContextPages pages;
    Owner owner;  // ends first, so that the queues go before their pages
    Origin origin;
    uint32_t completion_queues = 0;
    Loan* next = nullptr;
};

Loan* loans = nullptr;  // under the ProcessLock

// The ibv_context that this thread has begun, and that has no page yet.
struct Importing {
    int fd = -1;
    Reservation reservation = Reservation::kFirm;
    Opening opening = Opening::kImported;
    bool has_loan = false;
};
thread_local Importing importing;

Loan** link_to(int fd) {
    Loan** link = &loans;
    while (*link != nullptr && (*link)->fd != fd) {
        link = &(*link)->next;
    }
    return link;
}

// For an fd that was closed behind libibverbs' back, and whose number is in use again. The old
// context may still post, so its claims stay.
void abandon(Loan* loan) {
    if (loan != nullptr) loan->fd = -1;
}

// Decides whether the ibv_context that begins on `fd` is a lease's, and makes its loan.
Result<> begin_context(int fd, Opening opening) {
    Holding::Match match = Holding::find_context(fd);
    if (match.holding) {
        // The agent may be away, or may not have noticed a death yet.
        sweep(*match.holding, *match.device);
        hook_exports();
    }
    const ProcessLock lock;
    Loan* earlier = *link_to(fd);
    if (earlier != nullptr && match.holding && !earlier->origin.inherited() &&
        earlier->pages.holding().intact() &&
        earlier->pages.device().header().lease_id == match.device->header().lease_id) {
        return {};  // one fd, imported twice
    }
    abandon(earlier);
    if (!match.holding) return {};
    for (const Loan* loan = loans; loan != nullptr; loan = loan->next) {
        const Holding& holding = loan->pages.holding();
        if (&holding == match.holding.get() || holding.intact()) continue;
        if (loan->pages.device().header().lease_id != match.device->header().lease_id) continue;
        give_up_pages(*match.device, loan->owner.page_user());
    }
    auto loan = make_owned<Loan>(fd, std::move(match), opening, loans);
    if (!loan) return no_memory();
    loans = loan.release();
    return {};
}

// Under the ProcessLock.
void note_usage(const HeldDevice& device, Kind kind, bool refused) {
    if (!peak_usage_is_wanted()) return;
    uint32_t pages = 0;
    for (const Loan* loan = loans; loan != nullptr; loan = loan->next) {
        if (!loan->origin.inherited() &&
            loan->pages.device().header().lease_id == device.header().lease_id) {
            pages += loan->pages.pages_needed();
        }
    }
    note_peak_usage(device, kind, pages, refused);
}

// A loan lasts until its context is closed, which no thread may do during another's call on it.
Loan* find_loan(int fd) {
    const ProcessLock lock;
    return *link_to(fd);
}

// `may_sweep`: a refusal is not yet final.
Answer lend(int fd, ib_uverbs_ioctl_hdr& command, bool begins, bool may_sweep) {
    Owned<Loan> finished;  // outlives the lock, since it sweeps and may hold the last HoldingRef
    const ProcessLock lock;
    Loan** link = link_to(fd);
    if (*link == nullptr) return std::nullopt;
    ContextPages& pages = (*link)->pages;
    Answer outcome = pages.answer(command, begins);
    if (const auto kind = kind_asked_for(command); kind && outcome) {
        note_usage(pages.device(), *kind, outcome->code() == EDQUOT && !may_sweep);
    }
    if (pages.finished()) finished.reset(std::exchange(*link, (*link)->next));
    return outcome;
}

Answer answer(int fd, ib_uverbs_ioctl_hdr& command) {
    const Uncancellable uncancellable;
    const bool begins = importing.fd == fd && wants_non_cached_page(command);
    if (const Importing begun = begins ? std::exchange(importing, {}) : Importing();
        begins && !begun.has_loan) {
        if (auto made = begin_context(fd, begun.opening); !made) return made;
    }
    if (kind_asked_for(command) == Kind::kVar) hook_exports();
    const bool wants_page = kind_asked_for(command) == Kind::kPage;
    Answer outcome = lend(fd, command, begins, wants_page);
    if (!wants_page || !outcome || outcome->code() != EDQUOT) return outcome;
    // The pages of a process that has ended are lent again only once its queues have gone.
    if (const Loan* loan = find_loan(fd)) sweep(loan->pages.holding(), loan->pages.device());
    return lend(fd, command, begins, false);
}

// The context has failed, or another copy of this code has answered for it.
void end_import() {
    const Importing ended = std::exchange(importing, {});
    if (!ended.has_loan) return;
    const Uncancellable uncancellable;
    Owned<Loan> finished;  // outlives the lock
    const ProcessLock lock;
    Loan** link = link_to(ended.fd);
    if (*link != nullptr && (*link)->pages.finished()) {
        finished.reset(std::exchange(*link, (*link)->next));
    }
}

// Follows this thread through the commands that open an ibv_context. The first is libibverbs' test
// of INVOKE_WRITE, with nothing to send. None is about a PD, as is begin_context's in a copy of
// this code that comes earlier, and that will answer for the context.
void follow_open(int fd, ib_uverbs_ioctl_hdr& command, const IoctlChain& chain) {
    if (is_method(command, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE)) {
        if (command.num_attrs == 1) expect_budget_on(fd);
    } else if (is_method(command, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_CONTEXT)) {
        end_import();
        importing = {fd, chain.reservation, chain.opening};
    } else if (is_method(command, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT)) {
        end_import();
        const ProcessLock lock;
        abandon(*link_to(fd));
    } else if (command.object_id == UVERBS_OBJECT_PD) {
        end_import();
    }
}

bool may_be_answered(const ib_uverbs_ioctl_hdr& command) {
    return command.object_id == MLX5_IB_OBJECT_UAR || command.object_id == MLX5_IB_OBJECT_VAR ||
           is_method(command, UVERBS_OBJECT_PD, UVERBS_METHOD_PD_DESTROY);
}

std::optional<Error> pinning_failure(int fd, ib_uverbs_ioctl_hdr& command, int code) {
    const char* verb = pinning_verb(command);
    if (verb == nullptr) return std::nullopt;
    const ProcessLock lock;
    const Loan* loan = *link_to(fd);
    if (loan == nullptr) return std::nullopt;
    return explain_memlock(
        fail(code, verb, " on ", loan->pages.device().label(), ": ", describe_errno(code)));
}

// For a command that has succeeded.
void count_queue(int fd, const ib_uverbs_ioctl_hdr& command) {
    if (command.object_id != UVERBS_OBJECT_CQ) return;
    const ProcessLock lock;
    Loan* loan = *link_to(fd);
    if (loan == nullptr) return;
    uint32_t& count = loan->completion_queues;
    if (command.method_id == UVERBS_METHOD_CQ_CREATE) ++count;
    if (command.method_id == UVERBS_METHOD_CQ_DESTROY && count != 0) --count;
}

// Null unless a context on `fd` is a lease's, and this process can record its calls.
Owner* find_owner(int fd) {
    if (ProcessLock::is_held()) return nullptr;  // one of this code's own queries
    const Uncancellable uncancellable;
    const ProcessLock lock;
    Loan* loan = *link_to(fd);
    return loan != nullptr && loan->owner.join() ? &loan->owner : nullptr;
}

int record_and_forward(int fd, ib_uverbs_ioctl_hdr& command, IoctlCall forward, int errno_before) {
    using enum uverbs::Object;
    const auto effect = uverbs::Effect::of(command);
    const bool matters =
        effect.kind != uverbs::Effect::Kind::kNone && effect.type != kUar && effect.type != kVar;
    Owner* owner = matters ? find_owner(fd) : nullptr;
    if (owner != nullptr && (effect.type == kDevx || effect.type == kUmem)) hook_exports();
    errno = errno_before;
    return owner != nullptr ? owner->send(fd, command, effect, forward)
                            : forward(fd, RDMA_VERBS_IOCTL, &command);
}

// Apart from lend_or_forward, which must stay small: it runs for every ioctl, even in a signal
// handler.
[[gnu::noinline]] int handle(int fd, ib_uverbs_ioctl_hdr& command, const IoctlChain& chain) {
    // After a failed mmap, libmlx5 reports that call's errno once its destroy has returned.
    const int errno_before = errno;
    follow_open(fd, command, chain);
    if (const Answer outcome = may_be_answered(command) ? answer(fd, command) : Answer()) {
        if (!*outcome) chain.explain(outcome->error());
        errno = *outcome ? errno_before : outcome->code();
        return *outcome ? 0 : -1;
    }

    const int result = record_and_forward(fd, command, chain.forward, errno_before);
    if (result == 0) count_queue(fd, command);
    if (const int code = errno; result != 0 && (code == ENOMEM || code == EPERM)) {
        if (const auto failure = pinning_failure(fd, command, code)) chain.explain(*failure);
        errno = code;
    }
    return result;
}

}  // namespace

int lend_or_forward(int fd, unsigned long request, void* argument, const IoctlChain& chain) {
    // The kernel reads 32 bits of the request, and some callers sign-extend it.
    if (static_cast<uint32_t>(request) != RDMA_VERBS_IOCTL || argument == nullptr || fd < 0) {
        return chain.forward(fd, request, argument);
    }
    return handle(fd, *static_cast<ib_uverbs_ioctl_hdr*>(argument), chain);
}

bool start_borrowing() {
    if (importing.fd < 0 || importing.has_loan) return importing.has_loan;
    const Uncancellable uncancellable;
    // Set aside, because begin_context sends commands, which end the import in every copy.
    Importing begun = std::exchange(importing, {});
    begun.has_loan = begin_context(begun.fd, begun.opening) && borrows_pages(begun.fd);
    importing = begun;
    return begun.has_loan;
}

bool reserve_for_new_context(uint32_t pages) {
    const Uncancellable uncancellable;
    const ProcessLock lock;
    Loan* loan = *link_to(importing.fd);
    return loan != nullptr && loan->pages.reserve(pages, importing.reservation);
}

void keep_exported(uverbs::Object type, uint32_t handle) {
    const Uncancellable uncancellable;
    const ProcessLock lock;
    for (Loan* loan = loans; loan != nullptr; loan = loan->next) {
        if (type == uverbs::Object::kVar) loan->pages.note_exported_var(handle);
        if (loan->owner.owns(type, handle)) keep_object(loan->pages.device(), type, handle);
    }
}

void keep_imported(int fd, uverbs::Object type, uint32_t handle) {
    if (const Loan* loan = find_loan(fd)) keep_object(loan->pages.device(), type, handle);
}

bool borrows_pages(int fd) {
    return find_loan(fd) != nullptr;
}

uint32_t count_completion_queues(int fd) {
    const ProcessLock lock;
    const Loan* loan = *link_to(fd);
    return loan != nullptr ? loan->completion_queues : 0;
}

}  // namespace verbshare::lease
