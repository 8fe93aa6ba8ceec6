// The first stage is what a container's /etc/ld.so.preload names, so every program loads it, on
// any glibc. It is the preload's libc functions (native/preload/libc.cc) and this file, which loads
// the preload itself when a process first reaches for a device.
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>

#include "native/preload/hooks.h"
#include "native/preload/successor.h"

// It links no library, so none of these has a version, and it loads where one is missing. Before
// glibc 2.34 the first four are in libdl, which every program with libibverbs has.
#pragma weak dladdr
#pragma weak dlerror
#pragma weak dlopen
#pragma weak dlsym
#pragma weak __errno_location
#pragma weak dl_iterate_phdr
#pragma weak dprintf
#pragma weak pthread_setname_np
#pragma weak snprintf
// Not null if the program started with the preload, as it does under the launcher.
#pragma weak verbshare_preload_hooks
// Not null if it links libverbshare.
extern "C" [[gnu::weak]] void library_entry() __asm__("verbshare_open");

namespace verbshare::preload {
namespace {

std::atomic<const Hooks*> loaded = nullptr;
std::atomic<bool> has_complained = false;

int no_device() {
    errno = ENOENT;
    return -1;
}

constexpr Hooks kWithoutPreload{.open_node = [](const char*, int) { return no_device(); },
                                .stat_node = [](const char*, struct stat*) { return no_device(); }};

const Hooks* complain(const char* cause, const char* fix) {
    if (has_complained) return &kWithoutPreload;
    has_complained = true;
    dprintf(STDERR_FILENO,
            "verbshare: this process gets no RDMA device, because the preload did not load: %s; "
            "%s\n",
            cause, fix);
    return &kWithoutPreload;
}

const char* file_name_in(const char* path) {
    const char* name = path;
    while (*path != '\0') {
        if (*path++ == '/') name = path;
    }
    return name;
}

// It has no lock of its own, which a constructor's caller would take after the dynamic linker's
// and another thread before it. Threads that race here get one copy from dlopen.
const Hooks* load_preload() {
    if (verbshare_preload_hooks != nullptr) return nullptr;
    if (const Hooks* hooks = loaded) return hooks;
    Dl_info self;
    if (dlopen == nullptr || dladdr(&loaded, &self) == 0) {
        return complain("the program lacks libdl",
                        "run it under /run/verbshare/bin/verbshare exec");
    }
    const int errno_before = errno;
    // Not $ORIGIN, which a program with a file capability may not use.
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*slibverbshare-preload.so",
             static_cast<int>(file_name_in(self.dli_fname) - self.dli_fname), self.dli_fname);
    // Before glibc 2.34 the preload needs this library, which a later image may lack.
    if (pthread_setname_np == nullptr) dlopen("libpthread.so.0", RTLD_NOW | RTLD_GLOBAL);
    void* preload = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    void* get_hooks = preload != nullptr ? dlsym(preload, "verbshare_preload_hooks") : nullptr;
    if (get_hooks == nullptr) {
        return complain(dlerror(),
                        "use an image with glibc 2.28 or later, and mount nothing over "
                        "/run/verbshare");
    }
    errno = errno_before;
    return loaded = reinterpret_cast<decltype(&verbshare_preload_hooks)>(get_hooks)();
}

// The library calls verbshare_load_preload as it loads, but an image may have 0.1.0's, which does
// not.
[[gnu::constructor]] void load_before_an_old_library() {
    if (library_entry != nullptr) load_preload();
}

int is_libibverbs(dl_phdr_info* object, size_t /*size*/, void* /*unused*/) {
    return after_prefix(file_name_in(object->dlpi_name), "libibverbs") != nullptr;
}

}  // namespace

const Hooks* hooks_to_open_node() {
    return load_preload();
}

// A shell that tests for the node is no RDMA program, and should neither wait for the lease nor
// hold it. It sees the container's stand-in, as does a libibverbs that was linked statically.
const Hooks* hooks_to_stat_node() {
    const bool uses_verbs = loaded != nullptr || dl_iterate_phdr(is_libibverbs, nullptr) != 0;
    return uses_verbs ? load_preload() : nullptr;
}

const Hooks* current_hooks() {
    return loaded;
}

}  // namespace verbshare::preload

void verbshare_load_preload() {
    verbshare::preload::load_preload();
}

// AddressSanitizer ends a program in which any library comes before its own.
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() {
    return "verify_asan_link_order=0";
}
