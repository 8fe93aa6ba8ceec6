#pragma once

#include <optional>

#include "native/lease/claims.h"
#include "native/lease/holding.h"
#include "uverbs/command.h"

namespace verbshare::lease {

using uverbs::is_method;

// No value: the command is for the kernel.
using Answer = std::optional<Result<>>;

// The ibv_contexts on one fd of a lease, normally one, and what they have borrowed.
class ContextPages {
public:
    explicit ContextPages(Holding::Match match)
        : holding_(std::move(match.holding)), device_(*match.device), claims_(device_) {}
    ContextPages(const ContextPages&) = delete;
    ~ContextPages() { release_returned_pages(); }

    // `begins`: the command is the first request for a page from a new ibv_context. Under the
    // ProcessLock, which it lets go while the agent changes a page's type.
    Answer answer(ib_uverbs_ioctl_hdr& command, bool begins);

    // For the QPs outside a TD of a context that begins. False if the lease has too few left. It
    // too may let go of the ProcessLock.
    bool reserve(uint32_t pages, Reservation reservation);
    // What it must have of the lease, for all its QPs to have BlueFlame.
    uint32_t pages_needed() const {
        return std::max(claims_.count_claimed(Kind::kPage), dedicated_ + least_needed_);
    }

    void set_user(wire::PageUser user) { claims_.set_user(user); }
    void note_exported_var(uint32_t handle);

    // Whether its last ibv_context has been closed.
    bool finished() const { return contexts_ == 0; }
    const Holding& holding() const { return *holding_; }
    const HeldDevice& device() const { return device_; }

private:
    bool restore_blueflame_page();
    Result<> lend_page(ib_uverbs_ioctl_hdr& command, bool begins);
    Result<wire::Page> claim_page(uverbs::PageType type);
    Result<> lend_var(ib_uverbs_ioctl_hdr& command);
    Answer take_back_page(uint64_t handle);
    void release_returned_pages();
    Answer take_back_var(uint64_t handle);

    HoldingRef holding_;
    const HeldDevice& device_;
    Claims claims_;
    uint32_t contexts_ = 0;
    uint32_t least_needed_ = 0;  // for its QPs outside a TD
    uint32_t dedicated_ = 0;
    std::optional<uint32_t> last_page_;  // its handle
    // libmlx5 returns pages at close, before the QPs that the program left on them have been swept.
    // The firmware would refuse to change such a page, so they stay claimed until then.
    std::bitset<wire::kMaxTableEntries> returned_;
};

// No value unless the command asks for a page or a VAR.
std::optional<Kind> kind_asked_for(const ib_uverbs_ioctl_hdr& command);
// Whether the command asks for a non-cached page.
bool wants_non_cached_page(ib_uverbs_ioctl_hdr& command);

}  // namespace verbshare::lease
