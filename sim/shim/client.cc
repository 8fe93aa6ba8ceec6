#include "sim/shim/client.h"

#include <linux/capability.h>
#include <poll.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cstring>

#include "base/unix_socket.h"
#include "sim/protocol.h"

namespace verbshare::sim {
namespace {

// ioctl and mmap are not cancellation points, but the calls that stand in for them are.
class NoCancellation {
public:
    NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
    ~NoCancellation() { pthread_setcancelstate(before_, nullptr); }

private:
    int before_ = 0;
};

uint64_t inode_of(int fd, const char* path) {
    struct stat status {};
    return syscall(SYS_newfstatat, fd, path, &status, AT_EMPTY_PATH) == 0 ? status.st_ino : 0;
}

uint64_t effective_capabilities() {
    constexpr uint64_t kFirstUserNamespace = 0xEFFFFFFD;
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    std::array<__user_cap_data_struct, 2> sets{};
    if (syscall(SYS_capget, &header, sets.data()) != 0 || sets[0].effective == 0) return 0;
    return inode_of(AT_FDCWD, "/proc/thread-self/ns/user") == kFirstUserNamespace
               ? sets[0].effective
               : 0;
}

Caller describe_caller() {
    uint64_t drawn_at_exec = 0;
    memcpy(&drawn_at_exec, reinterpret_cast<const void*>(getauxval(AT_RANDOM)), sizeof(uint64_t));
    rlimit memlock{};
    getrlimit(RLIMIT_MEMLOCK, &memlock);
    return {drawn_at_exec + getpid(), memlock.rlim_cur, effective_capabilities()};
}

// A process may open its own memory without any ptrace right. But after a change of uid the file
// is root's, until the process says that it is dumpable.
Fd open_own_memory() {
    const auto attempt = [] {
        return Fd(static_cast<int>(
            syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/mem", O_RDWR | O_CLOEXEC)));
    };
    Fd memory = attempt();
    // Another thread that is doing the same can undo the change too early.
    for (int tries = 0; !memory && errno == EACCES && tries < 100; ++tries) {
        prctl(PR_SET_DUMPABLE, 1);
        memory = attempt();
        prctl(PR_SET_DUMPABLE, 0);
    }
    return memory;
}

struct Answer {
    Reply reply;
    Fd fd;
};

// A daemon that has gone looks like a device that was removed.
Answer exchange(int connection, const Request& request) {
    const Fd memory = open_own_memory();
    std::array<int, 2> ends{};
    if (!memory || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        return {{errno}};
    }
    const Fd ours(ends[0]);
    Fd theirs(ends[1]);
    const std::array fds{theirs.get(), memory.get()};
    int error = 0;
    while ((error = send_message(connection, bytes_of(request), fds).code()) == EAGAIN) {
        pollfd room{.fd = connection, .events = POLLOUT};
        poll(&room, 1, -1);
    }
    if (error != 0) return {{EIO}};
    theirs.reset();

    Answer answer{};
    auto received = receive_message(ours.get(), writable_bytes_of(answer.reply));
    if (!received || received->size != sizeof answer.reply) return {{EIO}};
    if (received->lost_fds) return {{EMFILE}};
    answer.fd = std::move(received->fds[0]);
    return answer;
}

// Sets errno if the call failed, and keeps it if not.
Answer call(int connection, Request request) {
    const NoCancellation guard;
    const int saved = errno;
    request.caller = describe_caller();
    Answer answer = exchange(connection, request);
    while (answer.reply.fd_to_identify >= 0 &&
           request.identified_count < request.identified.size()) {
        const int fd = answer.reply.fd_to_identify;
        request.identified[request.identified_count++] = {fd, inode_of(fd, "")};
        answer = exchange(connection, request);
    }
    errno = answer.reply.error != 0 ? answer.reply.error : saved;
    return answer;
}

}  // namespace

int open_node(const char* socket_path, int flags) {
    auto connection = connect_unix(socket_path, SOCK_SEQPACKET);
    if (!connection) {
        errno = connection.code() == ECONNREFUSED ? ENXIO : connection.code();
        return -1;
    }
    if (call(connection->get(), {.syscall = Syscall::kOpen}).reply.error != 0) return -1;
    if ((flags & O_CLOEXEC) == 0) fcntl(connection->get(), F_SETFD, 0);
    return connection->release();
}

int ioctl_node(int fd, void* argument) {
    Answer answer =
        call(fd, {.syscall = Syscall::kIoctl, .address = reinterpret_cast<uintptr_t>(argument)});
    if (answer.reply.error != 0) return -1;
    if (answer.fd) {
        const int32_t number = answer.fd.release();
        memcpy(reinterpret_cast<void*>(answer.reply.address), &number, sizeof number);
    }
    return 0;
}

Backing backing_of(int fd, size_t length, int flags, off_t offset) {
    Answer answer = call(fd, {.syscall = Syscall::kMmap,
                              .map_flags = static_cast<uint32_t>(flags),
                              .address = static_cast<uint64_t>(offset),
                              .length = length});
    return {std::move(answer.fd), static_cast<off_t>(answer.reply.address)};
}

}  // namespace verbshare::sim
