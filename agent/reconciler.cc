#include "agent/reconciler.h"

#include "agent/agent.h"
#include "agent/reports/log_lines.h"
#include "agent/state/set_aside.h"
#include "base/host/log.h"

namespace verbshare {
namespace {

using namespace std::chrono_literals;

// Nothing announces the removal of a file from a grant, or the end of a lock.
constexpr Clock::duration kCheckPeriod = 5s;
constexpr Clock::duration kCheckPeriodWhileWaiting = 1s;

Result<> with_advice(const Result<>& written) {
    if (written) return {};
    return written.error().with_fix(written.code() == EMFILE
                                        ? "raise the agent's limit of open files"
                                        : "free some space there, or make it writable");
}

}  // namespace

Result<> Reconciler::serve() {
    if (auto listening = the_.control.listener().listen(); !listening) return listening;
    if (auto scanned = the_.grants.rescan(); !scanned) return scanned;
    auto watch = the_.loop.when_readable(the_.grants.fd(), [this] { catch_up(); });
    if (!watch) return watch.error();
    grant_watch_ = std::move(*watch);

    pb::Inventory last;
    if (auto read = read_state(the_.state.inventory(), last); !read && read.code() != ENOENT) {
        if (!is_damage(read.code())) return read.error().with_fix("mend that, or remove the file");
        set_aside(the_.state, the_.state.inventory(), read.error());
        last.Clear();
    }
    run_soon();
    if (auto started = the_.devices.start(last); !started) return started;
    the_.loop.run();
    the_.control.listener().stop();
    sockets_.clear();
    return outcome_;
}

void Reconciler::catch_up() {
    if (!keeps_directory()) return;
    // What fails here is tried again, and reported, by the next run.
    if (!mend(the_.grants.catch_up())) next_check_ = {};
    run_soon();
}

void Reconciler::check_directory() {
    next_check_ = {};
    run();
}

void Reconciler::run_soon() {
    if (!soon_) soon_ = the_.loop.after(ready_ ? 50ms : 1ms, [this] { run(); });
}

void Reconciler::run() {
    if (!keeps_directory()) return;
    retire_grants();
    if (the_.grants.needs_rescan() || Clock::now() >= next_check_) {
        mended_ = mend_directory();
        next_check_ = Clock::now() + kCheckPeriod;
    }

    const Grants grants = the_.grants.all();
    the_.devices.note_named(addresses_of(grants));
    const auto accounts = the_.accounts();
    for (const Account& account : accounts) {
        the_.devices.find(account.device->address())->honour(account.in_use);
    }
    if (ready_ || the_.devices.tried_all()) publish(accounts);

    const bool waits_for_a_lock = std::ranges::any_of(
        grants, [](const GrantPtr& grant) { return grant->over || !grant->run.empty(); });
    if (broken_ || waits_for_a_lock)
        next_check_ = std::min(next_check_, Clock::now() + kCheckPeriodWhileWaiting);
    later_ = the_.loop.after(next_check_ - Clock::now(), [this] { run(); });
    soon_.reset();
    wake_waiters();
}

bool Reconciler::keeps_directory() {
    if (outcome_) outcome_ = the_.lock.keep();
    if (!outcome_) the_.loop.stop();
    return !!outcome_;
}

void Reconciler::retire_grants() {
    the_.runs.end_unlocked();
    const Grants ended = the_.grants.retire();
    for (const GrantPtr& grant : ended) {
        sockets_.erase(grant);
    }
    the_.leases.settle(ended);
}

Result<> Reconciler::mend_directory() {
    const Result<> scanned = the_.grants.rescan();
    the_.devices.recover();
    const Result<> listening = the_.control.listener().listen();
    const Grants grants = the_.grants.all();
    const Result<> mended = mend(grants);
    const Result<> installed = with_advice(the_.pod_files.mend_current());
    the_.pod_files.remove_unused(grants);
    if (is_missing(the_.state.inventory())) saved_.clear();
    return !scanned ? scanned : !listening ? listening : !mended ? mended : installed;
}

Result<> Reconciler::mend(const Grants& grants) {
    if (!outcome_) return outcome_;
    the_.memlock_hook.mend();
    Result<> first_failure = the_.pod_files.mend(grants);
    for (const GrantPtr& grant : grants) {
        Result<> mended = the_.grants.mend(grant);
        GrantSocket& socket =
            sockets_.try_emplace(grant, the_.loop, the_.grants, the_.leases, grant).first->second;
        if (mended) mended = socket.listen();
        if (first_failure && !grant->over) first_failure = mended;
    }
    return with_advice(first_failure);
}

void Reconciler::publish(const std::vector<Account>& accounts) {
    for (const Account& account : accounts) {
        log_fault_change(*account.device, account.fault);
        the_.devices.find(account.device->address())->set_fault(account.fault);
    }
    pb::Inventory inventory = make_inventory(the_.config, accounts);
    inventory.set_pod_files(the_.pod_files.current());
    the_.memlock_hook.offer(inventory);
    the_.devices.save_pauses(inventory);
    log_offer_changes(inventory_, accounts);
    the_.node_labels.publish(offered_devices(nullptr, accounts), std::time(nullptr));

    // The file never says that the directory is broken, since that would outlast the fault.
    const Result<> saved = save(inventory);
    const Result<>& state = mended_ ? saved : mended_;
    broken_ = state ? std::nullopt : std::optional(state.error());
    if (broken_) inventory.set_broken(broken_->message.c_str());
    if (inventory.broken() != inventory_.broken()) {
        broken_ ? log::error("state directory broken", {{"error", inventory.broken()}})
                : log::info("state directory mended");
    }
    if (!ready_ || inventory.SerializeAsString() != inventory_.SerializeAsString())
        ++inventory_version_;
    inventory_ = std::move(inventory);

    if (std::exchange(ready_, true)) return;
    if (const auto& why = the_.devices.why_no_device())
        log::warn("no device", {{"detail", why->message.view()}});
    log::info("agent ready",
              {{"version", VERBSHARE_VERSION}, {"state_dir", the_.state.root.native()}});
}

Result<> Reconciler::save(const pb::Inventory& inventory) {
    std::string bytes = encode_state(inventory);
    if (bytes == saved_) return {};
    const Result<> written = replace_file(the_.state.inventory(), bytes, 0600);
    if (written) saved_ = std::move(bytes);
    return with_advice(written);
}

std::shared_ptr<void> Reconciler::when(std::function<bool()> condition,
                                       std::function<void()> then) {
    if (condition()) return the_.loop.after({}, std::move(then));
    auto waiter = std::make_shared<Waiter>(Waiter{std::move(condition), std::move(then)});
    waiters_.push_back(waiter);
    return waiter;
}

// A waiter may add another, or cause a run.
void Reconciler::wake_waiters() {
    for (const auto& weak : std::exchange(waiters_, {})) {
        const std::shared_ptr<Waiter> waiter = weak.lock();
        if (waiter) waiter->condition() ? waiter->then() : waiters_.push_back(weak);
    }
}

}  // namespace verbshare
