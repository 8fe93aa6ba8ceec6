#include "plugin/succession.h"

#include "base/host/file_id.h"
#include "base/host/log.h"
#include "base/unix_socket.h"
#include "plugin/threads.h"

namespace verbshare::plugin {
namespace {

// Nothing announces that a lock was taken or dropped.
constexpr std::chrono::milliseconds kLockPoll{50};
// For the kubelet to see that the old plugin has gone, or it would drop the new one in its place.
constexpr std::chrono::milliseconds kKubeletsHeadStart{5};
// For the new plugin to take the lock, before the one that has stood down tries it again.
constexpr std::chrono::seconds kSuccessorsHeadStart{1};

}  // namespace

Succession::Succession(EventLoop& loop, const StateDir& state, const TakeOverOptions& options,
                       std::function<void()> asked_to_go)
    : loop_(loop),
      state_(state),
      options_(options),
      successors_(loop, options.generation, [this, asked_to_go = std::move(asked_to_go)](Fd next) {
          if (!std::exchange(successor_, std::move(next))) asked_to_go();
      }) {}

Result<> Succession::take_over(std::function<bool()> try_to_serve,
                               std::function<void()> afterwards) {
    log::info(options_.stood_down ? "stood down" : "another plugin is running");
    return start_thread(
        [this, try_to_serve = std::move(try_to_serve), afterwards = std::move(afterwards)] {
            if (options_.stood_down) std::this_thread::sleep_for(kSuccessorsHeadStart);
            do {
                std::this_thread::sleep_for(ask());
            } while (!on_loop(loop_, try_to_serve));
            log::info("took over");
            afterwards();
        });
}

// Returns how long to pause before trying to serve.
Clock::duration Succession::ask() {
    // So a pod whose agent cannot start leaves the old pod whole.
    if (!options_.stood_down && !check_own_agent()) return kLockPoll;
    const auto running = connect_unix(socket_path_.c_str(), SOCK_STREAM | SOCK_NONBLOCK);
    // 0.1.0 has no socket, and its pod is deleted only once this one is ready.
    must_wait_ = options_.stood_down || running.code() == ENOENT || running.code() == ECONNREFUSED;
    if (!running || !send_with_fds(running->get(), options_.claim())) return kLockPoll;
    pb::Answer answer;
    wait_for_peer(running->get());
    if (receive_with_fds(running->get(), answer)) {
        must_wait_ = true;
        wait_for_peer(running->get());
    }
    return kKubeletsHeadStart;
}

Result<> Succession::check_waiting() const {
    if (auto agent = check_own_agent(); !agent || must_wait_) return agent;
    return fail(EAGAIN, "the running plugin has not stood down").with_fix("see its log");
}

Result<> Succession::check_own_agent() const {
    return verbshare::check_own_agent(state_, options_.generation);
}

void Succession::listen() {
    auto listener = listen_unix(socket_path_.c_str(), SOCK_STREAM | SOCK_NONBLOCK, 0600);
    auto file = listener ? open_file(socket_path_.c_str(), O_PATH) : listener.error();
    auto watch =
        file ? loop_.when_readable(listener->get(), [this] { accept_successor(); }) : file.error();
    if (!watch) {
        return log::warn("the next plugin cannot take over with no gap",
                         {{"reason", watch.error().message.view()}});
    }
    listener_ = std::move(*listener);
    socket_file_ = std::move(*file);
    accepting_ = std::move(*watch);
}

void Succession::accept_successor() {
    Fd connection(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (connection) return successors_.add(std::move(connection));
    // Watching on would spin.
    if (errno != EAGAIN && errno != ECONNABORTED) stop_listening();
}

void Succession::stop_listening() {
    accepting_.reset();
    listener_.reset();
    if (is_same_file(socket_file_, socket_path_)) unlink(socket_path_.c_str());
}

}  // namespace verbshare::plugin
