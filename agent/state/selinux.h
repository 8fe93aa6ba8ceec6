#pragma once

#include "base/host/files.h"

namespace verbshare {

// Under SELinux a container reads only files of its own type, and no runtime labels what a device
// plugin mounts. This gives a directory and its contents that type, with no category, so that any
// container may read them. Later files inherit it. Without SELinux it does nothing.
void label_for_containers(const Path& directory);

}  // namespace verbshare
