// The libc functions that the preload and the first stage replace: those through which libibverbs
// reaches a device, and libmlx5 its settings. Replacing verbs themselves would miss a program that
// finds them with dlvsym.
//
// Through the first stage, every program of a container runs this file. So it needs no constructor,
// no thread-local and no function of libc's.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdlib>

#include "native/preload/hooks.h"
#include "native/preload/successor.h"

#pragma weak secure_getenv
#pragma weak syscall

namespace verbshare::preload {
namespace {

using OpenCall = int(const char*, int, ...);
using StatCall = int(const char*, struct stat*);
using OldStatCall = int(int, const char*, struct stat*);

constinit Successor<OpenCall> next_open{"open"}, next_open64{"open64"};
constinit Successor<OpenCall> next_checked_open{"__open_2"}, next_checked_open64{"__open64_2"};
constinit Successor<StatCall> next_stat{"stat"}, next_stat64{"stat64"};
constinit Successor<OldStatCall> next_old_stat{"__xstat"}, next_old_stat64{"__xstat64"};
constinit Successor<int(int, unsigned long, ...)> next_ioctl{"ioctl"};
constinit Successor<char*(const char*)> next_getenv{"getenv"};

// For a function with no successor. Before 2.33 glibc exports no stat, but a program that asks
// dlsym for one finds ours.
template <typename... Arguments>
int ask_kernel(long number, Arguments... arguments) {
    return syscall != nullptr ? static_cast<int>(syscall(number, arguments...)) : -1;
}

// "uverbs3" of "/dev/infiniband/uverbs3", and null for any other path.
const char* node_in(const char* path) {
    const char* name = path != nullptr ? after_prefix(path, "/dev/infiniband/") : nullptr;
    return name != nullptr && after_prefix(name, "uverbs") != nullptr ? name : nullptr;
}

int open_path(Successor<OpenCall>& next, const char* path, int flags, mode_t mode) {
    const char* node = node_in(path);
    const Hooks* hooks = node != nullptr ? hooks_to_open_node() : nullptr;
    if (hooks != nullptr) return hooks->open_node(node, flags);
    OpenCall* call = next.get();
    return call != nullptr ? call(path, flags, mode)
                           : ask_kernel(SYS_openat, AT_FDCWD, path, flags, mode);
}

bool takes_mode(int flags) {
    return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
}

template <typename Call, typename... Layout>
int stat_path(Successor<Call>& next, const char* path, struct stat* status, Layout... layout) {
    const char* node = node_in(path);
    const Hooks* hooks = node != nullptr ? hooks_to_stat_node() : nullptr;
    if (hooks != nullptr) return hooks->stat_node(node, status);
    Call* call = next.get();
    return call != nullptr ? call(layout..., path, status)
                           : ask_kernel(SYS_newfstatat, AT_FDCWD, path, status, 0);
}

int forward_ioctl(int fd, unsigned long request, void* argument) {
    auto* call = next_ioctl.get();
    return call != nullptr ? call(fd, request, argument)
                           : ask_kernel(SYS_ioctl, fd, request, argument);
}

char* forward_getenv(const char* name) {
    auto* call = next_getenv.get();
    if (call == nullptr) call = secure_getenv;
    return call != nullptr ? call(name) : nullptr;
}

}  // namespace

// The assembler names keep these clear of libc's declarations, which vary with _FORTIFY_SOURCE. On
// a 64-bit system the 64 forms take the same arguments.
static_assert(sizeof(void*) == 8);
#pragma GCC visibility push(default)
extern "C" {

int own_open(const char* path, int flags, ...) __asm__("open");
int own_open(const char* path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return open_path(next_open, path, flags, mode);
}

int own_open64(const char* path, int flags, ...) __asm__("open64");
int own_open64(const char* path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return open_path(next_open64, path, flags, mode);
}

int own_checked_open(const char* path, int flags) __asm__("__open_2");
int own_checked_open(const char* path, int flags) {
    return open_path(next_checked_open, path, flags, 0);
}

int own_checked_open64(const char* path, int flags) __asm__("__open64_2");
int own_checked_open64(const char* path, int flags) {
    return open_path(next_checked_open64, path, flags, 0);
}

int own_stat(const char* path, struct stat* status) __asm__("stat");
int own_stat(const char* path, struct stat* status) {
    return stat_path(next_stat, path, status);
}

int own_stat64(const char* path, struct stat* status) __asm__("stat64");
int own_stat64(const char* path, struct stat* status) {
    return stat_path(next_stat64, path, status);
}

// What stat became in code that was built for a glibc before 2.33.
int own_old_stat(int layout, const char* path, struct stat* status) __asm__("__xstat");
int own_old_stat(int layout, const char* path, struct stat* status) {
    return stat_path(next_old_stat, path, status, layout);
}

int own_old_stat64(int layout, const char* path, struct stat* status) __asm__("__xstat64");
int own_old_stat64(int layout, const char* path, struct stat* status) {
    return stat_path(next_old_stat64, path, status, layout);
}

int own_ioctl(int fd, unsigned long request, ...) __asm__("ioctl");
int own_ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void* argument = va_arg(rest, void*);
    va_end(rest);
    const Hooks* hooks = current_hooks();
    return hooks != nullptr ? hooks->ioctl(fd, request, argument, forward_ioctl)
                            : forward_ioctl(fd, request, argument);
}

char* own_getenv(const char* name) __asm__("getenv");
char* own_getenv(const char* name) {
    const Hooks* hooks = current_hooks();
    return hooks != nullptr ? hooks->getenv(name, forward_getenv) : forward_getenv(name);
}
}
#pragma GCC visibility pop

}  // namespace verbshare::preload
