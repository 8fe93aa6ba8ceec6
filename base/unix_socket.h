#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include <array>
#include <cstddef>
#include <span>

#include "base/fd.h"
#include "base/result.h"

namespace verbshare {

// The kernel's limit on the fds in one message (SCM_MAX_FD).
inline constexpr size_t kMaxPassedFds = 253;

// `type` is SOCK_STREAM or SOCK_SEQPACKET, with SOCK_NONBLOCK if wanted. A path may be longer than
// sockaddr_un allows, as long as its last component is not.
Result<Fd> connect_unix(const char* path, int type);
// Replaces whatever is at `path`.
Result<Fd> listen_unix(const char* path, int type, mode_t mode);

// Sends one whole message, without SIGPIPE.
Result<> send_message(int socket, std::span<const std::byte> bytes, std::span<const int> fds = {});

struct ReceivedMessage {
    size_t size = 0;         // 0 once the peer has hung up
    bool truncated = false;  // the message was longer than the buffer
    bool lost_fds = false;   // this process had no room for all of them
    size_t fd_count = 0;
    std::array<Fd, kMaxPassedFds> fds;
};

// Takes every fd that was sent, so the caller decides where surplus ones are closed.
Result<ReceivedMessage> receive_message(int socket, std::span<std::byte> buffer);

template <typename T>
std::span<const std::byte> bytes_of(const T& value) {
    return std::as_bytes(std::span(&value, 1));
}

template <typename T>
std::span<std::byte> writable_bytes_of(T& value) {
    return std::as_writable_bytes(std::span(&value, 1));
}

}  // namespace verbshare
