#pragma once

#include "base/fd.h"

// A lease's files carry locks on their bytes. Those belong to an open file description, so two
// descriptions exclude each other even within one process, and the kernel drops them when it dies.
namespace verbshare::wire {

// Another description of the file that `fd` is of.
inline Result<Fd> reopen(int fd, int flags) {
    // Not /proc/self, which lists no fds once the main thread has exited.
    return open_file(Text<63>("/proc/thread-self/fd/", fd).c_str(), flags);
}

// `type` is F_RDLCK, F_WRLCK or F_UNLCK, and a length of 0 has no end. Sets errno if it fails, to
// EAGAIN if another description is in the way.
inline bool set_lock(int fd, short type, off_t start, off_t length = 1) {
    struct flock lock {
        .l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length
    };
    return fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

// Whether another description has the byte. No value if that cannot be told.
inline std::optional<bool> is_locked(int fd, off_t byte) {
    struct flock lock {
        .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1
    };
    if (fcntl(fd, F_OFD_GETLK, &lock) != 0) return std::nullopt;
    return lock.l_type != F_UNLCK;
}

}  // namespace verbshare::wire
