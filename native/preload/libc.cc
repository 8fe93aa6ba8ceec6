// The libc functions that the preload replaces: those through which libibverbs reaches a device,
// and libmlx5 its settings. Replacing verbs themselves would miss a program that finds them with
// dlvsym.
#include <dlfcn.h>

#include <atomic>
#include <cstdarg>

#include "native/lease/page_budget.h"
#include "native/lease/process.h"
#include "native/preload/commands.h"
#include "native/preload/nodes.h"

namespace verbshare::preload {
namespace {

// The definition that follows ours: libc's, or another preload's. It is looked up when it is first
// needed, which may be before any constructor has run.
template <typename Function>
class Successor {
public:
    constexpr explicit Successor(const char* symbol) : symbol_(symbol) {}

    Function* get() {
        void* address = address_.load(std::memory_order_relaxed);
        if (address == nullptr) {
            address = dlsym(RTLD_NEXT, symbol_);
            address_.store(address, std::memory_order_relaxed);
        }
        return reinterpret_cast<Function*>(address);
    }

private:
    const char* symbol_;
    std::atomic<void*> address_ = nullptr;
};

constinit Successor<int(const char*, int, ...)> next_open("open");
constinit Successor<int(const char*, struct stat*)> next_stat("stat");
constinit Successor<int(int, unsigned long, ...)> next_ioctl("ioctl");
constinit Successor<char*(const char*)> next_getenv("getenv");

// ioctl is called from signal handlers, where dlsym must not be.
[[gnu::constructor]] void find_successors() {
    next_open.get();
    next_stat.get();
    next_ioctl.get();
    next_getenv.get();
}

// The library's verbs come through here, so a fork must wait for them before it takes our lock.
[[gnu::constructor]] void watch_forks_first() {
    lease::watch_forks();
}

int open_path(const char* path, int flags, mode_t mode) {
    if (const char* node = node_in(path)) return open_node(node, flags);
    return next_open.get()(path, flags, mode);
}

int stat_path(const char* path, struct stat* status) {
    if (const char* node = node_in(path)) return stat_node(node, status);
    return next_stat.get()(path, status);
}

int forward_ioctl(int fd, unsigned long request, void* argument) {
    return next_ioctl.get()(fd, request, argument);
}

}  // namespace

// The assembler names keep these clear of libc's declarations, which vary with _FORTIFY_SOURCE. On
// a 64-bit system the 64 forms are the same calls.
static_assert(sizeof(void*) == 8);
#pragma GCC visibility push(default)
extern "C" {

int own_open(const char* path, int flags, ...) __asm__("open");
int own_open(const char* path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
    const mode_t mode = creates ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return open_path(path, flags, mode);
}
[[gnu::alias("open")]] decltype(own_open) own_open64 __asm__("open64");

int own_checked_open(const char* path, int flags) __asm__("__open_2");
int own_checked_open(const char* path, int flags) {
    return open_path(path, flags, 0);
}
[[gnu::alias("__open_2")]] decltype(own_checked_open) own_checked_open64 __asm__("__open64_2");

int own_stat(const char* path, struct stat* status) __asm__("stat");
int own_stat(const char* path, struct stat* status) {
    return stat_path(path, status);
}
[[gnu::alias("stat")]] decltype(own_stat) own_stat64 __asm__("stat64");

// What stat became in code that was built for a glibc before 2.33.
int own_old_stat(int layout, const char* path, struct stat* status) __asm__("__xstat");
int own_old_stat(int /*layout*/, const char* path, struct stat* status) {
    return stat_path(path, status);
}
[[gnu::alias("__xstat")]] decltype(own_old_stat) own_old_stat64 __asm__("__xstat64");

int own_ioctl(int fd, unsigned long request, ...) __asm__("ioctl");
int own_ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void* argument = va_arg(rest, void*);
    va_end(rest);
    return send_command(fd, request, argument, forward_ioctl);
}

char* own_getenv(const char* name) __asm__("getenv");
char* own_getenv(const char* name) {
    return lease::budget_or_forward(name, next_getenv.get());
}
}
#pragma GCC visibility pop

}  // namespace verbshare::preload
