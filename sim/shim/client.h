#pragma once

#include <sys/types.h>

#include "base/fd.h"

// The system calls on a simulated node, made by asking the daemon. They fail as libc's do.
namespace verbshare::sim {

int open_node(const char* socket_path, int flags);
int ioctl_node(int fd, void* argument);

// What to map in place of a node. The mapping keeps the fd's lock, which is how the daemon knows
// that it is still there.
struct Backing {
    Fd fd;
    off_t offset;
};
Backing backing_of(int fd, size_t length, int flags, off_t offset);

}  // namespace verbshare::sim
