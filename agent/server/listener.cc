#include "agent/server/listener.h"

#include "base/unix_socket.h"

namespace verbshare {
namespace {

// Without a pause, a client that cannot be accepted for want of fds would make the loop spin.
constexpr std::chrono::milliseconds kPauseAfterFailure{100};

}  // namespace

Result<> Listener::listen() {
    if (socket_ && !is_lost(path_, file_)) return {};
    stop();
    auto socket = listen_unix(path_.c_str(), type_ | SOCK_NONBLOCK, mode_);
    if (!socket) return socket.error();
    socket_ = std::move(*socket);
    file_ = file_id(AT_FDCWD, path_);
    watch();
    return {};
}

void Listener::stop() {
    if (!socket_) return;
    waiting_.reset();
    if (!is_lost(path_, file_)) unlink(path_.c_str());
    handlers_.dispose(std::move(socket_));
}

void Listener::watch() {
    auto watch = loop_.when_readable(socket_.get(), [this] { accept_one(); });
    if (!watch) return hold_off(kPauseAfterFailure);
    waiting_ = std::move(*watch);
}

void Listener::accept_one() {
    if (const auto delay = handlers_.holdoff(); delay > delay.zero()) return hold_off(delay);
    Fd connection(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (connection) return handlers_.accepted(std::move(connection));
    if (errno != EAGAIN) hold_off(kPauseAfterFailure);
}

void Listener::hold_off(Clock::duration delay) {
    waiting_ = loop_.after(delay, [this] { watch(); });
}

}  // namespace verbshare
