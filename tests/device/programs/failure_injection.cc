#include "tests/device/programs/failure_injection.h"

#include <dlfcn.h>
#include <sys/types.h>

#include <atomic>
#include <cerrno>
#include <cstdint>

// The wrappers take every argument as a register, so libc's prototypes must stay out of this file.
namespace verbshare::test {
namespace {

thread_local int steps_left;
thread_local int injected_error;
thread_local const char* failed_call;
// The simulator's shim makes calls of its own inside one of ours, as a kernel would not.
thread_local int depth;
std::atomic<int> bad_close_count;

bool fails_now(const char* name) {
    if (depth != 0 || steps_left == 0 || --steps_left != 0) return false;
    failed_call = name;
    errno = injected_error;
    return true;
}

template <typename Value>
Value forward(void*& next, const char* name, long a, long b, long c, long d, long e, long f) {
    ++depth;
    if (__atomic_load_n(&next, __ATOMIC_RELAXED) == nullptr) {
        __atomic_store_n(&next, dlsym(RTLD_NEXT, name), __ATOMIC_RELAXED);
    }
    const auto call =
        reinterpret_cast<Value (*)(long, ...)>(__atomic_load_n(&next, __ATOMIC_RELAXED));
    const Value result = call(a, b, c, d, e, f);
    --depth;
    return result;
}

}  // namespace

void fail_step(int step, int error) {
    steps_left = step;
    injected_error = error;
    failed_call = nullptr;
}

const char* stop_failing() {
    steps_left = 0;
    return failed_call;
}

int bad_closes() {
    return bad_close_count;
}

}  // namespace verbshare::test

using namespace verbshare::test;

#define FAILING(Value, name, failure)                                                        \
    extern "C" Value failing_##name(long, long, long, long, long, long) __asm__(#name);      \
    extern "C" Value failing_##name(long a, long b, long c, long d, long e, long f) {        \
        static void* next;                                                                   \
        return fails_now(#name) ? (failure) : forward<Value>(next, #name, a, b, c, d, e, f); \
    }

FAILING(int, connect, -1)
FAILING(int, eventfd, -1)
FAILING(int, fcntl, -1)
FAILING(int, ftruncate, -1)
FAILING(int, ioctl, -1)
FAILING(int, memfd_create, -1)
FAILING(int, open, -1)
FAILING(int, socket, -1)
FAILING(ssize_t, getrandom, -1)
FAILING(ssize_t, pread, -1)
FAILING(ssize_t, recvmsg, -1)
FAILING(ssize_t, sendmsg, -1)
FAILING(intptr_t, mmap, -1)
FAILING(intptr_t, mmap64, -1)
FAILING(intptr_t, opendir, 0)
FAILING(int, pthread_create, EAGAIN)

extern "C" int close(int fd) {
    static void* next;
    const int result = forward<int>(next, "close", fd, 0, 0, 0, 0, 0);
    if (result != 0 && errno == EBADF && fd >= 0) ++bad_close_count;
    return result;
}

extern "C" void* __libc_malloc(size_t size);
extern "C" void* __libc_calloc(size_t count, size_t size);

extern "C" void* malloc(size_t size) {
    if (!fails_now("malloc")) return __libc_malloc(size);
    errno = ENOMEM;
    return nullptr;
}

extern "C" void* calloc(size_t count, size_t size) {
    if (!fails_now("calloc")) return __libc_calloc(count, size);
    errno = ENOMEM;
    return nullptr;
}
