#pragma once

#include <fcntl.h>
#include <sys/stat.h>

// The program's view of /dev/infiniband/uverbsN: the lease's devices are there, and no others,
// whatever the directory holds. The first look opens the lease, for the life of the process.
namespace verbshare::preload {

// As open(2) and stat(2), for a node such as "uverbs3". The fd is a copy of the lease's.
int open_node(const char* node, int flags);
int stat_node(const char* node, struct stat* status);

}  // namespace verbshare::preload
