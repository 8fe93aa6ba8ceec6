#pragma once

#include "native/lease/lending.h"

namespace verbshare::preload {

using lease::IoctlCall;

// Stands in for ioctl(2). On a lease's fd, a request for a new context joins the one that is there,
// and pages and VARs are lent. All else goes to `forward`.
int send_command(int fd, unsigned long request, void* argument, IoctlCall forward);

}  // namespace verbshare::preload
