#pragma once

#include <string_view>

#include "base/host/files.h"

namespace verbshare::test {

// A new directory that any user may pass through, removed with all that it holds.
class TempDir {
public:
    TempDir();
    TempDir(const TempDir&) = delete;
    ~TempDir() { remove_tree(path_); }

    const Path& path() const { return path_; }
    Path operator/(const Path& relative) const { return path_ / relative; }
    // Makes the file and its parents, and returns its path.
    Path write(const Path& relative, std::string_view content) const;

private:
    Path path_;
};

}  // namespace verbshare::test
