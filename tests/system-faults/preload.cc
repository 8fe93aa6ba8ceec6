// Makes the system misbehave for one process, as tests/support/system_faults.h says.

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdlib>
#include <ctime>

#include "tests/support/system_faults.h"

namespace {

using verbshare::test::SystemFaults;

SystemFaults none;
SystemFaults* faults = &none;

[[gnu::constructor]] void map_faults() {
    const char* path = getenv(SystemFaults::kVariable);
    const int fd = path != nullptr ? open(path, O_RDWR | O_CLOEXEC) : -1;
    void* mapped = mmap(nullptr, sizeof none, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED) abort();
    close(fd);
    faults = static_cast<SystemFaults*>(mapped);
}

template <typename Function>
Function* next(const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*run)(void*),
                   void* argument) noexcept {
    struct stat tasks {};
    // That directory has a link for each thread, and two more.
    const int limit = faults->thread_limit;
    if (limit > 0 && stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink >= limit + 2U)
        return EAGAIN;
    if (faults->threads_to_refuse > 0) {
        --faults->threads_to_refuse;
        return EAGAIN;
    }
    return next<decltype(pthread_create)>("pthread_create")(thread, attributes, run, argument);
}

int clock_gettime(clockid_t clock, timespec* now) noexcept {
    static auto* const real = next<decltype(clock_gettime)>("clock_gettime");
    const int result = real(clock, now);
    if (clock == CLOCK_REALTIME) now->tv_sec += faults->clock_step_seconds;
    return result;
}

time_t time(time_t* result) noexcept {
    timespec now{};
    clock_gettime(CLOCK_REALTIME, &now);
    if (result != nullptr) *result = now.tv_sec;
    return now.tv_sec;
}

int fcntl(int fd, int command, ...) {
    va_list arguments;
    va_start(arguments, command);
    void* argument = va_arg(arguments, void*);
    va_end(arguments);
    if (command == F_OFD_GETLK && faults->locks_unreadable) {
        errno = ENOLCK;
        return -1;
    }
    return next<int(int, int, ...)>("fcntl")(fd, command, argument);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
