/* start-cost idle ROUNDS: prints the nanoseconds in which /bin/true starts and ends, with the
 *     first stage and without it, by turns. Run it under tests/exec/as-pod --preload.
 * start-cost row COUNT: runs `start-cost open` that many times, one after another.
 * start-cost open: prints the nanoseconds in which it gets a context and a PD. */
#define _GNU_SOURCE
#include <err.h>
#include <infiniband/verbs.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static long long time_to_run(char** command, char** environment) {
    long long start = now_ns();
    pid_t child;
    int status = -1;
    if (posix_spawn(&child, command[0], NULL, NULL, command, environment) == 0) {
        waitpid(child, &status, 0);
    }
    if (status != 0) errx(1, "%s failed", command[0]);
    return now_ns() - start;
}

static void start_idle_programs(int rounds) {
    const char* file = "/run/etc/ld.so.preload"; /* as-pod mounts that directory at /etc */
    char *command[] = {"/bin/true", NULL}, *environment[] = {NULL};
    for (int round = 0; round < rounds; round++) {
        /* With no simulator's shim, which a real node lacks. */
        FILE* list = fopen(file, "w");
        if (!list) err(1, "%s", file);
        fputs("/run/verbshare/lib/libverbshare-first-stage.so\n", list);
        fclose(list);
        long long with = time_to_run(command, environment);
        if (unlink(file) != 0) err(1, "%s", file);
        printf("%lld %lld\n", with, time_to_run(command, environment));
    }
}

static void open_device(void) {
    long long start = now_ns();
    struct ibv_device** devices = ibv_get_device_list(NULL);
    struct ibv_context* context = devices && *devices ? ibv_open_device(*devices) : NULL;
    if (!context || !ibv_alloc_pd(context)) err(1, "cannot open a device");
    printf("%lld\n", now_ns() - start);
    fflush(stdout);
    _exit(0); /* it frees nothing, which a leak check at exit would report */
}

int main(int argc, char** argv) {
    int count = (int)strtol(argv[argc - 1], NULL, 10);
    if (argc == 3 && !strcmp(argv[1], "idle")) {
        start_idle_programs(count);
    } else if (argc == 3 && !strcmp(argv[1], "row")) {
        while (count-- > 0) {
            time_to_run((char*[]){argv[0], "open", NULL}, environ);
        }
    } else if (argc == 2 && !strcmp(argv[1], "open")) {
        open_device();
    } else {
        errx(2, "usage: start-cost idle ROUNDS | row COUNT | open");
    }
    return 0;
}
