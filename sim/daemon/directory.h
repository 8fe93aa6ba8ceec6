#pragma once

#include <map>
#include <string>

#include "base/fd.h"
#include "base/host/files.h"

namespace verbshare::sim {

// The directory that a daemon serves: sys/, dev/, lib/ and the control socket.
class Directory {
public:
    // Refuses one that another daemon has, or whose sys/, dev/ or lib/ a simulator did not fill.
    static Result<Directory> claim(const Path& root);

    const Path& root() const { return root_; }
    Path sys() const { return root_ / "sys"; }
    Path node(uint32_t uverbs) const { return root_ / "dev" / ("uverbs" + std::to_string(uverbs)); }
    Path shim() const;

    // Makes a device node, and returns the socket that its opens arrive at.
    Result<Fd> listen_at_node(uint32_t uverbs) const;
    // Leaves sys/ and dev/ themselves, which containers may have mounted.
    void clear() const;

private:
    Directory(Path root, Fd lock) : root_(std::move(root)), lock_(std::move(lock)) {}

    Path root_;
    Fd lock_;
};

}  // namespace verbshare::sim
