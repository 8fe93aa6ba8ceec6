// The libc functions that the shim replaces. It keeps no state, and knows nothing about verbs.

#include <dirent.h>
#include <linux/netlink.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <cstdarg>
#include <cstdlib>

#include "sim/protocol.h"
#include "sim/shim/client.h"
#include "sim/shim/idle_cm.h"
#include "sim/shim/next.h"
#include "sim/shim/nodes.h"

// Defines the symbol `name` without meeting libc's own declaration of it.
#define REPLACE(result, name, parameters)                                                       \
    extern "C" [[gnu::visibility("default")]] result replaced_##name parameters __asm__(#name); \
    result replaced_##name parameters

// Exports a replacement under another name too. On a 64-bit system the 64 forms are the same calls.
#define ALIAS(alias_name, name)       \
    extern "C"                        \
        [[gnu::visibility("default"), \
          gnu::alias(#name)]] decltype(replaced_##name) replaced_##alias_name __asm__(#alias_name)

static_assert(sizeof(void*) == 8);

namespace verbshare::sim {
namespace {

Next<int, int, const char*, int> next_openat("openat");
Next<int, const char*, int> next_open("open");
// glibc before 2.33 has only these forms. Their first argument, 0, asks for the kernel's layout.
Next<int, int, int, const char*, struct stat*, int> next_fstatat("__fxstatat");
Next<int, int, int, struct stat*> next_fstat("__fxstat");
Next<int, int, const char*, int, unsigned, struct statx*> next_statx("statx");
Next<int, const char*, int> next_access("access");
Next<int, const char*, int> next_euidaccess("euidaccess");
Next<int, int, const char*, int, int> next_faccessat("faccessat");
Next<int, const char*, mode_t> next_chmod("chmod");
Next<int, int, const char*, mode_t, int> next_fchmodat("fchmodat");
Next<ssize_t, const char*, const char*, void*, size_t> next_getxattr("getxattr");
Next<ssize_t, const char*, const char*, void*, size_t> next_lgetxattr("lgetxattr");
Next<DIR*, const char*> next_opendir("opendir");
Next<int, int, const char*, uint32_t> next_inotify_add_watch("inotify_add_watch");
Next<int, int, unsigned long> next_ioctl("ioctl");
Next<void*, void*, size_t, int, int, int, off_t> next_mmap("mmap");
Next<int, int, int, int> next_socket("socket");

bool takes_mode(int flags) {
    return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
}

int open_path(int directory, const char* path, int flags, mode_t mode) {
    if (is_idle_cm_path(path)) return open_idle_cm(flags);
    const Redirected target(path);
    if ((flags & (O_PATH | O_DIRECTORY)) == 0 && target.node()) {
        return open_node(target.c_str(), flags);
    }
    return directory == AT_FDCWD ? next_open(target.c_str(), flags, mode)
                                 : next_openat(directory, target.c_str(), flags, mode);
}

template <typename Status>
void disguise_if_node(int directory, const Redirected& target, Status& status) {
    const bool names_fd = target.c_str() == nullptr || *target.c_str() == '\0';
    if (const auto node = names_fd ? node_of(directory) : target.node()) disguise(*node, status);
}

int stat_path(int directory, const char* path, struct stat* status, int flags) {
    const Redirected target(path);
    if (next_fstatat(0, directory, target.c_str(), status, flags) != 0) return -1;
    if (S_ISSOCK(status->st_mode)) disguise_if_node(directory, target, *status);
    return 0;
}

int stat_fd(int fd, struct stat* status) {
    if (next_fstat(0, fd, status) != 0) return -1;
    if (S_ISSOCK(status->st_mode)) disguise_if_node(fd, Redirected(""), *status);
    if (S_ISSOCK(status->st_mode) && is_idle_cm(fd)) status->st_mode = S_IFCHR | DEFFILEMODE;
    return 0;
}

template <typename Map>
void* map_through(Map& map, void* hint, size_t length, int protection, int flags, int fd,
                  off_t offset) {
    if ((flags & MAP_ANONYMOUS) != 0 || !node_of(fd)) {
        return map(hint, length, protection, flags, fd, offset);
    }
    const Backing backing = backing_of(fd, length, flags, offset);
    if (!backing.fd) return MAP_FAILED;
    return map(hint, length, protection, flags, backing.fd.get(), backing.offset);
}

}  // namespace

REPLACE(int, open, (const char* path, int flags, ...)) {
    va_list more;
    va_start(more, flags);
    const mode_t mode = takes_mode(flags) ? va_arg(more, mode_t) : 0;
    va_end(more);
    return open_path(AT_FDCWD, path, flags, mode);
}
ALIAS(open64, open);

REPLACE(int, openat, (int directory, const char* path, int flags, ...)) {
    va_list more;
    va_start(more, flags);
    const mode_t mode = takes_mode(flags) ? va_arg(more, mode_t) : 0;
    va_end(more);
    return open_path(directory, path, flags, mode);
}
ALIAS(openat64, openat);

// What _FORTIFY_SOURCE makes of open and openat.
REPLACE(int, __open_2, (const char* path, int flags)) {
    return open_path(AT_FDCWD, path, flags, 0);
}
ALIAS(__open64_2, __open_2);

REPLACE(int, __openat_2, (int directory, const char* path, int flags)) {
    return open_path(directory, path, flags, 0);
}
ALIAS(__openat64_2, __openat_2);

REPLACE(int, stat, (const char* path, struct stat* status)) {
    return stat_path(AT_FDCWD, path, status, 0);
}
ALIAS(stat64, stat);

REPLACE(int, lstat, (const char* path, struct stat* status)) {
    return stat_path(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}
ALIAS(lstat64, lstat);

REPLACE(int, fstat, (int fd, struct stat* status)) {
    return stat_fd(fd, status);
}
ALIAS(fstat64, fstat);

REPLACE(int, fstatat, (int directory, const char* path, struct stat* status, int flags)) {
    return stat_path(directory, path, status, flags);
}
ALIAS(fstatat64, fstatat);

// What programs built for glibc before 2.33 call, such as conda-forge's rdma-core.
REPLACE(int, __xstat, (int, const char* path, struct stat* status)) {
    return stat_path(AT_FDCWD, path, status, 0);
}
ALIAS(__xstat64, __xstat);

REPLACE(int, __lxstat, (int, const char* path, struct stat* status)) {
    return stat_path(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}
ALIAS(__lxstat64, __lxstat);

REPLACE(int, __fxstat, (int, int fd, struct stat* status)) {
    return stat_fd(fd, status);
}
ALIAS(__fxstat64, __fxstat);

REPLACE(int, __fxstatat, (int, int directory, const char* path, struct stat* status, int flags)) {
    return stat_path(directory, path, status, flags);
}
ALIAS(__fxstatat64, __fxstatat);

REPLACE(int, statx,
        (int directory, const char* path, int flags, unsigned mask, struct statx* status)) {
    const Redirected target(path);
    if (next_statx(directory, target.c_str(), flags, mask, status) != 0) return -1;
    if (S_ISSOCK(status->stx_mode)) disguise_if_node(directory, target, *status);
    return 0;
}

REPLACE(int, access, (const char* path, int mode)) {
    return next_access(Redirected(path).c_str(), mode);
}

REPLACE(int, euidaccess, (const char* path, int mode)) {
    return next_euidaccess(Redirected(path).c_str(), mode);
}
ALIAS(eaccess, euidaccess);

REPLACE(int, faccessat, (int directory, const char* path, int mode, int flags)) {
    return next_faccessat(directory, Redirected(path).c_str(), mode, flags);
}

REPLACE(int, chmod, (const char* path, mode_t mode)) {
    return next_chmod(Redirected(path).c_str(), mode);
}

REPLACE(int, fchmodat, (int directory, const char* path, mode_t mode, int flags)) {
    return next_fchmodat(directory, Redirected(path).c_str(), mode, flags);
}

// For ls -l.
REPLACE(ssize_t, getxattr, (const char* path, const char* name, void* value, size_t size)) {
    return next_getxattr(Redirected(path).c_str(), name, value, size);
}

REPLACE(ssize_t, lgetxattr, (const char* path, const char* name, void* value, size_t size)) {
    return next_lgetxattr(Redirected(path).c_str(), name, value, size);
}

REPLACE(DIR*, opendir, (const char* path)) {
    return next_opendir(Redirected(path).c_str());
}

REPLACE(int, inotify_add_watch, (int fd, const char* path, uint32_t mask)) {
    return next_inotify_add_watch(fd, Redirected(path).c_str(), mask);
}

REPLACE(int, ioctl, (int fd, unsigned long request, ...)) {
    va_list more;
    va_start(more, request);
    void* argument = va_arg(more, void*);
    va_end(more);
    // The kernel reads 32 bits, and some callers sign-extend them.
    if (static_cast<uint32_t>(request) == RDMA_VERBS_IOCTL && node_of(fd)) {
        return ioctl_node(fd, argument);
    }
    return next_ioctl(fd, request, argument);
}

// UCX and Open MPI watch mmap by overwriting the function that dlsym gives them with one that makes
// the system call itself. If that were the only one here, a node's socket would reach the kernel.
// So there are two. This is the one that dlsym finds.
extern "C" void* own_mmap(void* hint, size_t length, int protection, int flags, int fd,
                          off_t offset) {
    return map_through(next_mmap, hint, length, protection, flags, fd, offset);
}
extern "C" [[gnu::visibility("default"),
             gnu::alias("own_mmap")]] decltype(own_mmap) found_mmap __asm__("mmap");

// This is the one that linked calls find, by glibc's version of the name. It goes on through the
// first, so that whoever has overwritten that sees every mapping.
REPLACE(void*, mmap64,
        (void* hint, size_t length, int protection, int flags, int fd, off_t offset)) {
    // Volatile, so that the compiler assumes nothing about the code that is there.
    auto* volatile overwritten = own_mmap;
    return map_through(overwritten, hint, length, protection, flags, fd, offset);
}
__asm__(".symver mmap64, mmap@GLIBC_2.2.5");
__asm__(".symver mmap64, mmap@GLIBC_2.17");

// libibverbs reads SYSFS_PATH only if it cannot ask the kernel for its devices.
REPLACE(int, socket, (int domain, int type, int protocol)) {
    if (domain == AF_NETLINK && protocol == NETLINK_RDMA && getenv(kDirectoryVariable) != nullptr) {
        errno = EPROTONOSUPPORT;
        return -1;
    }
    return next_socket(domain, type, protocol);
}

}  // namespace verbshare::sim
