#pragma once

namespace verbshare::preload {

using IoctlCall = int (*)(int fd, unsigned long request, void* argument);

// Stands in for ioctl(2). On a lease's fd, a request for a new context joins the one that is there,
// and pages and VARs are lent. All else goes to `forward`.
int send_command(int fd, unsigned long request, void* argument, IoctlCall forward);

}  // namespace verbshare::preload
