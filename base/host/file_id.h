#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <tuple>

#include "base/host/files.h"

namespace verbshare {

// Tells one file from all others, for as long as something keeps it open.
using FileId = std::tuple<uint32_t, uint32_t, uint64_t>;

// Of `path`, or else of `fd`.
inline Result<FileId> file_id(int fd, const Path& path = {}) {
    struct statx status {};
    // DONT_SYNC, because a pod's fd could be of a file system that never answers.
    constexpr int kFlags = AT_EMPTY_PATH | AT_STATX_DONT_SYNC;
    if (statx(fd, path.c_str(), kFlags, STATX_INO | STATX_NLINK, &status) != 0)
        return fail_errno("cannot find ", path);
    // A mount keeps a removed directory in view, with no links.
    if (!path.empty() && status.stx_nlink == 0) return fail(ENOENT, path, " was removed");
    return FileId(status.stx_dev_major, status.stx_dev_minor, status.stx_ino);
}

// Whether `path` is known to be missing. One that cannot be looked at is not.
inline bool is_missing(const Path& path) {
    const int code = file_id(AT_FDCWD, path).code();
    return code == ENOENT || code == ENOTDIR;
}

// Whether `path` is known to have been removed or replaced since it had this ID.
inline bool is_lost(const Path& path, const Result<FileId>& id) {
    const auto now = file_id(AT_FDCWD, path);
    return now ? id && *now != *id : now.code() == ENOENT || now.code() == ENOTDIR;
}

inline bool is_same_file(const Fd& fd, const Path& path) {
    return fd && !is_lost(path, file_id(fd.get()));
}

}  // namespace verbshare
