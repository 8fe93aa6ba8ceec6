/* A preload that goes after verbshare's. It raises a signal just before or just after a chosen
 * command reaches the driver, so that a process dies or freezes in the middle of a call. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <signal.h>
#include <stdarg.h>

static _Thread_local int steps_left;
static int chosen_signal;
static int (*next_ioctl)(int fd, unsigned long request, ...);

__attribute__((constructor)) static void find_next_ioctl(void) {
    next_ioctl = dlsym(RTLD_NEXT, "ioctl");
}

/* Step 1 is before this thread's next command, step 2 is after it, and so on. */
void interrupt_at(int step, int signal_number) {
    steps_left = step;
    chosen_signal = signal_number;
}

static void take_step(unsigned long request) {
    const int code = errno;
    if (request == RDMA_VERBS_IOCTL && steps_left > 0 && --steps_left == 0) raise(chosen_signal);
    errno = code;
}

int ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void* argument = va_arg(rest, void*);
    va_end(rest);
    take_step(request);
    const int result = next_ioctl(fd, request, argument);
    take_step(request);
    return result;
}
