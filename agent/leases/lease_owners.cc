#include "agent/leases/lease_owners.h"

#include "agent/leases/page_change.h"

namespace verbshare {
namespace {

// At a multiple of the period, so that one job looks at all the leases.
Clock::time_point next_look() {
    // Nothing announces the death of a forked process, which shares its parent's connection.
    constexpr Clock::duration kPeriod = std::chrono::milliseconds(500);
    const Clock::time_point now = Clock::now();
    return now + kPeriod - now.time_since_epoch() % kPeriod;
}

}  // namespace

Result<> LeaseOwners::admit(bool keeps_records) {
    if (keeps_records && !file_) {
        auto made = wire::create_owners();
        if (!made) return made.error();
        file_ = std::make_shared<Fd>(std::move(*made));
        next_sweep_ = next_look();
    }
    if (file_ && (has_unrecorded_holder_ || !keeps_records)) {
        if (auto forbidden = forbid_page_changes(file_->get()); !forbidden) return forbidden;
    }
    has_unrecorded_holder_ = has_unrecorded_holder_ || !keeps_records;
    return file_ && has_unrecorded_holder_ ? wire::note_unrecorded_holder(file_->get())
                                           : Result<>();
}

Result<> LeaseOwners::fix_as_non_cached(size_t pages) {
    using enum wire::PageChange::Flag;
    if (auto made = admit(true); !made) return made;
    const auto owners = wire::map_owners(file_->get());
    if (!owners) return owners.error();
    (*owners)->changes_of_pages = wire::PageChanges::kMade;
    for (wire::PageChange& page : std::span((*owners)->page_changes).first(pages)) {
        page.flags = kNoBlueFlame | kWantsNonCached | kIsNonCached;
    }
    return {};
}

Result<> LeaseOwners::take_back(int file) {
    if (file >= 0 && !file_) {
        auto own = wire::reopen_owners(file);
        if (!own) return own.error();
        file_ = std::make_shared<Fd>(std::move(*own));
    }
    return admit(file >= 0);
}

void LeaseOwners::sweep(const Contents& contents, const std::function<bool()>& interrupt) {
    using namespace std::chrono_literals;
    using enum uverbs::Sweeper::Next;

    if (!unfinished_) {
        unfinished_ = std::make_unique<uverbs::Sweeper>(contents.context->fd(), file_->get(),
                                                        contents.pd.handle);
    }
    const Clock::time_point end = Clock::now() + 10ms;
    auto next = unfinished_->step();
    while (next == kNow && Clock::now() < end && !interrupt()) {
        next = unfinished_->step();
    }
    next_sweep_ = Clock::now() + (next == kLater ? 100ms : 0ms);
    if (next != kNothing) return;
    unfinished_.reset();
    next_sweep_ = next_look();
}

}  // namespace verbshare
