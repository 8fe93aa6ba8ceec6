#pragma once

#include <atomic>

namespace verbshare::preload {

// What dlsym(RTLD_NEXT, name) gives for a function of libc's, or null. Unlike dlsym it needs no
// libdl, takes no lock, allocates nothing and leaves dlerror alone. So it may be called from a
// signal handler, after fork or vfork, and by an allocator that is still starting.
void* find_successor(const char* name);

// The definition that follows ours: libc's, or another preload's. It is looked up when it is first
// needed, which may be before any constructor has run.
template <typename Function>
struct Successor {
    Function* get() {
        if (address.load(std::memory_order_relaxed) == nullptr) {
            address.store(find_successor(name), std::memory_order_relaxed);
        }
        return reinterpret_cast<Function*>(address.load(std::memory_order_relaxed));
    }

    char name[16];  // not a pointer, which would need a relocation
    std::atomic<void*> address = nullptr;
};

// What follows `prefix` in `text`, or null. It stands in for strncmp, which may be a sanitizer's
// that is not ready yet.
inline const char* after_prefix(const char* text, const char* prefix) {
    while (*prefix != '\0') {
        if (*text++ != *prefix++) return nullptr;
    }
    return text;
}

}  // namespace verbshare::preload
