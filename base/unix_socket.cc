#include "base/unix_socket.h"

#include <sys/stat.h>
#include <sys/un.h>

#include <climits>
#include <cstring>

namespace verbshare {
namespace {

using AddressCall = int (*)(int, const sockaddr*, socklen_t);

struct alignas(cmsghdr) ControlBuffer {
    std::array<char, CMSG_SPACE(kMaxPassedFds * sizeof(int))> bytes;
};

// Makes a socket and binds or connects it. A long path is reached through an fd of its directory.
Result<Fd> socket_at(const char* path, int type, AddressCall call, const char* action) {
    sockaddr_un address{.sun_family = AF_UNIX};
    using ShortPath = Text<sizeof address.sun_path - 1>;
    ShortPath reachable(path);
    Fd directory;
    const char* slash = strrchr(path, '/');
    if (reachable.truncated() && slash != nullptr) {
        const Text<PATH_MAX> parent(std::string_view(path, slash + 1));
        directory.reset(open(parent.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
        if (!directory) return fail_errno("cannot ", action, " ", path);
        reachable = ShortPath("/proc/self/fd/", directory.get(), slash);
    }
    if (reachable.truncated()) return fail(ENAMETOOLONG, "the name of ", path, " is too long");
    memcpy(address.sun_path, reachable.c_str(), reachable.view().size());

    Fd fd(socket(AF_UNIX, type | SOCK_CLOEXEC, 0));
    const auto* generic = reinterpret_cast<const sockaddr*>(&address);
    if (!fd || TEMP_FAILURE_RETRY(call(fd.get(), generic, sizeof address)) != 0) {
        return fail_errno("cannot ", action, " ", path);
    }
    return fd;
}

}  // namespace

Result<Fd> connect_unix(const char* path, int type) {
    return socket_at(path, type, connect, "connect to");
}

Result<Fd> listen_unix(const char* path, int type, mode_t mode) {
    unlink(path);
    auto fd = socket_at(path, type, bind, "listen at");
    if (!fd) return fd;
    if (chmod(path, mode) != 0 || listen(fd->get(), 256) != 0) {
        return fail_errno("cannot listen at ", path);
    }
    return fd;
}

Result<> send_message(int socket, std::span<const std::byte> bytes, std::span<const int> fds) {
    if (fds.size() > kMaxPassedFds) return fail(EINVAL, "cannot send ", fds.size(), " fds at once");
    iovec data{const_cast<std::byte*>(bytes.data()), bytes.size()};
    msghdr message{.msg_iov = &data, .msg_iovlen = 1};
    ControlBuffer control{};
    if (!fds.empty()) {
        message.msg_control = control.bytes.data();
        message.msg_controllen = CMSG_SPACE(fds.size_bytes());
        cmsghdr* header = CMSG_FIRSTHDR(&message);
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        header->cmsg_len = CMSG_LEN(fds.size_bytes());
        memcpy(CMSG_DATA(header), fds.data(), fds.size_bytes());
    }
    const ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL));
    if (sent < 0) return fail_errno("sendmsg");
    if (static_cast<size_t>(sent) != bytes.size()) return fail(EMSGSIZE, "sendmsg sent a part");
    return {};
}

Result<ReceivedMessage> receive_message(int socket, std::span<std::byte> buffer) {
    iovec data{buffer.data(), buffer.size()};
    ControlBuffer control{};
    msghdr message{.msg_iov = &data,
                   .msg_iovlen = 1,
                   .msg_control = control.bytes.data(),
                   .msg_controllen = control.bytes.size()};
    const ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
    if (size < 0) return fail_errno("recvmsg");

    ReceivedMessage received{.size = static_cast<size_t>(size),
                             .truncated = (message.msg_flags & MSG_TRUNC) != 0,
                             .lost_fds = (message.msg_flags & MSG_CTRUNC) != 0};
    for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr;
         header = CMSG_NXTHDR(&message, header)) {
        if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) continue;
        const size_t count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        for (size_t i = 0; i < count; ++i) {
            int raw = -1;
            memcpy(&raw, CMSG_DATA(header) + i * sizeof raw, sizeof raw);
            Fd fd(raw);
            if (received.fd_count < kMaxPassedFds) {
                received.fds[received.fd_count++] = std::move(fd);
            }
        }
    }
    return received;
}

}  // namespace verbshare
