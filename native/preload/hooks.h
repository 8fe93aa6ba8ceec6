#pragma once

#include <sys/stat.h>

// What the replaced libc functions (libc.cc) hand over to. The preload has these hooks from the
// start. The first stage is the same functions without them, until it has loaded the preload. The
// two always come from one build, so this is no released interface.
namespace verbshare::preload {

struct Hooks {
    // `node` is "uverbs3" of "/dev/infiniband/uverbs3".
    int (*open_node)(const char* node, int flags);
    int (*stat_node)(const char* node, struct stat* status);
    int (*ioctl)(int fd, unsigned long request, void* argument,
                 int (*forward)(int, unsigned long, void*));
    char* (*getenv)(const char* name, char* (*forward)(const char*));
};

// Each of these gives null for a call that is libc's to answer.
const Hooks* hooks_to_open_node();
const Hooks* hooks_to_stat_node();
// It loads nothing, and is safe in a signal handler.
const Hooks* current_hooks();

}  // namespace verbshare::preload

#pragma GCC visibility push(default)
// Exported by the preload.
extern "C" const verbshare::preload::Hooks* verbshare_preload_hooks();
// Exported by the first stage. It loads the preload now, and opens no lease.
extern "C" void verbshare_load_preload();
#pragma GCC visibility pop
