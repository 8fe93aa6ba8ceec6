// The new agent's side of proto/take_over.proto.

#include "agent/take_over/take_over.h"

#include <csignal>
#include <thread>

#include "agent/leases/uverbs_nic.h"
#include "base/host/file_id.h"
#include "base/host/log.h"
#include "proto/control_channel.h"

namespace verbshare {
namespace {

void mask_signals(int how) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    pthread_sigmask(how, &signals, nullptr);
}

// A container's first process ignores a signal that has no handler.
void exit_on_signals() {
    signal(SIGTERM, [](int) { _exit(0); });
    signal(SIGINT, [](int) { _exit(0); });
    mask_signals(SIG_UNBLOCK);
}

// ENODEV if this agent would have the stock and could make no lease.
Result<> check_reach(const pb::Book& book, const Path& sysfs, const Path& device_dir) {
    if (!book.has_stock()) return {};
    auto node = open_device_node(device_dir / book.node());
    if (node && is_missing(sysfs / "class/infiniband_verbs" / book.node()))
        node = fail(ENOENT, "it is not in ", sysfs).with_fix("check that --sysfs is right");
    if (node) return {};
    return node.error().within("cannot take over ", book.address()).with_code(ENODEV);
}

// Calls `must_wait` if the running agent is to go on until it is stopped.
Result<Inheritance> ask_running_agent(const StateDir& state, const TakeOverOptions& options,
                                      const std::function<Result<>(const pb::Book&)>& check,
                                      const std::function<void(const char* why)>& must_wait) {
    auto agent = ControlClient::connect(state);
    if (!agent) return agent.error();
    pb::Request request;
    request.mutable_take_over();
    const auto consent = agent->call(request, kTakeOverTimeout);
    if (consent.code() == ENOSYS) {
        must_wait("its release cannot hand over");
        wait_for_peer(agent->fd());
        return fail(ECONNRESET, "it has ended");
    }
    Result<> sent = consent ? send_with_fds(agent->fd(), options.claim()) : consent.error();

    std::vector<std::shared_ptr<ReceivedBook>> books;
    for (bool is_last_chance = false; sent;) {
        pb::Answer answer;
        auto fds = receive_with_fds(agent->fd(), answer);
        if (!fds) return fds.error();
        if (answer.has_busy()) return fail(EBUSY, answer.busy());
        if (answer.has_wait()) {
            must_wait("it is the newer one");
            is_last_chance = true;
            wait_for_peer(agent->fd());
        } else if (answer.has_book()) {
            if (auto fit = is_last_chance ? Result<>() : check(answer.book()); !fit)
                return fit.error();
            books.push_back(std::make_shared<ReceivedBook>(
                ReceivedBook{std::move(*answer.mutable_book()), std::move(*fds)}));
        } else if (answer.has_all_sent()) {
            // To end or give up from here on could lose books that it has just let go of.
            mask_signals(SIG_BLOCK);
            sent = send_with_fds(agent->fd(), pb::Claim());
            wait_for_peer(agent->fd());
        } else if (answer.has_lock() && fds->size() == 1) {
            auto lock = StateLock::take(state, std::move(fds->front()));
            if (!lock) return lock.error();
            log::info("took over", {{"devices", std::to_string(books.size())}});
            return Inheritance{std::move(*lock), std::move(books)};
        }
    }
    return sent.error();
}

}  // namespace

Result<Inheritance> take_over(const StateDir& state, const TakeOverOptions& options,
                              const Path& sysfs, const Path& device_dir) {
    const auto check = [&](const pb::Book& book) { return check_reach(book, sysfs, device_dir); };
    Fd announcement;
    const auto announce = [&] {
        if (announcement || options.generation == 0) return;
        auto made = announce_agent(state, options.generation);
        if (made) announcement = std::move(*made);
        if (!made) log::warn("the plugin cannot be told", {{"error", made.error().message.view()}});
    };
    const auto must_wait = [&](const char* why) {
        announce();
        log::info("waiting for the running agent to end", {{"reason", why}});
    };
    if (options.enabled()) exit_on_signals();
    if (options.stood_down) {
        announce();
        log::info("stood down");
    }

    for (std::string last_failure;;) {
        auto lock = StateLock::take(state);
        if (!lock && (lock.code() != EBUSY || !options.enabled())) return lock.error();
        auto taken = lock ? Inheritance{std::move(*lock)}
                          : ask_running_agent(state, options, check, must_wait);
        if (taken) {
            announce();
            taken->announcement = std::move(announcement);
            return taken;
        }
        if (taken.code() == ENODEV) return taken;
        mask_signals(SIG_UNBLOCK);
        // Then it is starting or ending. Any other attempt has held up its loop.
        const bool away = taken.code() == ECONNREFUSED || taken.code() == ECONNRESET;
        const std::string_view failure = taken.error().message.view();
        if (!away && std::exchange(last_failure, failure) != failure)
            log::warn("cannot take over yet", {{"reason", failure}});
        std::this_thread::sleep_for(std::chrono::milliseconds(away ? 10 : 500));
    }
}

}  // namespace verbshare
