#pragma once

// A stand-in for /dev/infiniband/rdma_cm, on which no event comes and every command fails.
//
// libfabric opens that node even for datagrams, which never use it. A process has to ask for the
// stand-in, because others, such as UCX, take a node that opens for one that can connect.
namespace verbshare::sim {

bool is_idle_cm_path(const char* path);
int open_idle_cm(int flags);
// It keeps errno.
bool is_idle_cm(int fd);

}  // namespace verbshare::sim
