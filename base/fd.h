#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "base/result.h"

namespace verbshare {

// Owns a file descriptor.
class Fd {
public:
    Fd() = default;
    explicit Fd(int fd) : fd_(fd) {}
    Fd(Fd&& other) noexcept : fd_(other.release()) {}
    Fd& operator=(Fd&& other) noexcept {
        reset(other.release());
        return *this;
    }
    ~Fd() { reset(); }

    explicit operator bool() const { return fd_ >= 0; }
    int get() const { return fd_; }
    int release() { return std::exchange(fd_, -1); }

    // Keeps errno, so that clean-up on a failing path does not hide the cause.
    void reset(int fd = -1) {
        const int saved = errno;
        if (fd_ >= 0) close(fd_);
        fd_ = fd;
        errno = saved;
    }

private:
    int fd_ = -1;
};

// Every fd that base/ makes is close-on-exec.
inline Result<Fd> open_file(const char* path, int flags, mode_t mode = 0) {
    Fd fd(open(path, flags | O_CLOEXEC, mode));
    if (!fd) return fail_errno("cannot open ", path);
    return fd;
}

inline Result<Fd> duplicate(int fd) {
    Fd copy(fcntl(fd, F_DUPFD_CLOEXEC, 0));
    if (!copy) return fail_errno("cannot duplicate fd ", fd);
    return copy;
}

}  // namespace verbshare
