#pragma once

namespace verbshare::lease {

// libmlx5 exports and imports DEVX objects, umems and VARs without a command, so nothing else would
// learn that one must outlive its process. This routes those calls through hooks, in the objects
// that have been loaded since the last time. Not under the ProcessLock.
void hook_exports();

}  // namespace verbshare::lease
