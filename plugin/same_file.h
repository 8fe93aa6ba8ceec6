#pragma once

#include <sys/stat.h>

#include "base/fd.h"
#include "base/host/files.h"

namespace verbshare::plugin {

// Whether `path` still names the file that `fd` has open. In doubt it does.
inline bool is_same_file(const Fd& fd, const Path& path) {
    struct stat held {};
    struct stat named {};
    if (!fd) return false;
    if (fstat(fd.get(), &held) != 0 || stat(path.c_str(), &named) != 0) {
        return errno != ENOENT && errno != ENOTDIR;
    }
    // A mount keeps a removed directory in view, with no links.
    return named.st_nlink > 0 && held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

}  // namespace verbshare::plugin
