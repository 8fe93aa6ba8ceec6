#include "native/lease/holding.h"

#include <charconv>
#include <cstring>

#include "native/lease/owned.h"

namespace verbshare::lease {
namespace {

Holding* newest = nullptr;  // under the ProcessLock

Result<uint32_t> choose_timeout(const OpenOptions& options) {
    if (options.timeout_ms != 0) return options.timeout_ms;
    const char* text = secure_getenv(kTimeoutVariable);
    if (text == nullptr || *text == '\0') return kDefaultTimeoutMs;
    const char* end = text + strlen(text);
    uint32_t timeout_ms = 0;
    const auto parsed = std::from_chars(text, end, timeout_ms);
    if (parsed.ec != std::errc() || parsed.ptr != end || timeout_ms == 0) {
        return fail(EINVAL, kTimeoutVariable, " must be a number of milliseconds from 1 to ",
                    UINT32_MAX, ", not '", text, "'");
    }
    return timeout_ms;
}

}  // namespace

Result<HoldingRef> Holding::open(const OpenOptions& options) {
    const Uncancellable uncancellable;
    const auto timeout_ms = choose_timeout(options);
    if (!timeout_ms) return timeout_ms.error();
    // So that a forked child has either the whole holding or none of its fds.
    const ProcessLock lock;
    Owned<Holding> holding = make_owned<Holding>();
    if (!holding) return no_memory();
    const char* directory =
        options.grants_directory != nullptr ? options.grants_directory : default_grants_directory();
    if (auto found = holding->grants_.find(directory); !found) return found.error();

    // If the parent has gone, only this child can give a new agent the lease that it asks for.
    for (Holding* other = newest; other != nullptr; other = other->older_) {
        other->watcher_.resume_after_fork();
    }
    holding->timeout_ms_ = *timeout_ms;
    auto connection = fetch_lease(holding->grants_, *timeout_ms, holding->devices_);
    if (!connection) return connection.error();
    if (auto started = holding->watcher_.start(std::move(*connection)); !started) {
        return started.error();
    }
    holding->older_ = std::exchange(newest, holding.get());
    return HoldingRef(holding.release());
}

Holding::Match Holding::find_context(int fd) {
    const ProcessLock lock;
    for (Holding* holding = newest; holding != nullptr; holding = holding->older_) {
        if (!holding->intact()) continue;
        for (uint32_t index = 0; index < holding->devices_.size(); ++index) {
            const HeldDevice& device = holding->devices_[index];
            if (!device.is_context(fd) || !holding->retain()) continue;
            holding->watcher_.resume_after_fork();
            return {HoldingRef(holding), &device};
        }
    }
    return {};
}

Result<> Holding::change_page(const HeldDevice& device, uint32_t index, uverbs::PageType type,
                              IfAgentIsAway if_away) const {
    if (!intact()) {
        return fail(EBADF, "this process has closed the lease's fds")
            .with_fix("open the device again");
    }
    return lease::change_page(grants_, device, index, type, timeout_ms_, if_away);
}

// False if another thread is about to destroy it.
bool Holding::retain() {
    uint32_t count = references_;
    while (count != 0 && !references_.compare_exchange_weak(count, count + 1)) {
    }
    return count != 0;
}

void ReleaseHolding::operator()(Holding* holding) const {
    if (--holding->references_ != 0) return;
    const Uncancellable uncancellable;
    const Unforkable unforkable;  // a child would be left with a hold that it knows nothing of
    Owned<Holding> doomed;        // outlives the lock
    const ProcessLock lock;
    Holding** link = &newest;
    while (*link != holding) {
        link = &(*link)->older_;
    }
    *link = holding->older_;
    // Otherwise its fds are not ours to close, and its watcher cannot be woken.
    if (holding->intact()) doomed.reset(holding);
}

}  // namespace verbshare::lease
