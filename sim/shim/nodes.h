#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <optional>

#include "base/text.h"

// Tells which paths and fds are simulated device nodes. Nothing here changes errno.
namespace verbshare::sim {

struct Node {
    uint32_t uverbs;
    uint64_t stamp;
};

// A path under /dev/infiniband, moved to the simulator's directory. Any other path stays as it is,
// and so does every path in a process that was not given that directory.
class Redirected {
public:
    explicit Redirected(const char* path);

    const char* c_str() const { return moved_ ? text_.c_str() : original_; }
    // The node there, if there is one.
    std::optional<Node> node() const;

private:
    const char* original_;
    bool moved_ = false;
    Text<1023> text_;
};

// The node that `fd` was opened from.
std::optional<Node> node_of(int fd);

// Makes the status of a node's socket that of a character device.
void disguise(const Node& node, struct stat& status);
void disguise(const Node& node, struct statx& status);

}  // namespace verbshare::sim
