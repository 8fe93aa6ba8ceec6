/* open-cost bare|lease: gets a DEVX context, a PD, 8 TDs with their parent domains and a mapped
 * VAR. Prints what that cost as members of a JSON object, and keeps them all until stdin ends. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <infiniband/mlx5dv.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <verbshare.h>

enum { TD_COUNT = 8 };

static long long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* When each phase begins. Bare verbs have only the last two. */
static long long finding, asking, taking, opening, paging;

/* The phases inside verbshare_open begin at its first calls of these three functions. The
 * simulator's shim calls the first two as well, but only later. */
static int (*next_connect)(int, const void*, unsigned);
static ssize_t (*next_recvmsg)(int, void*, int);
static struct ibv_context* (*next_import)(int);

int timed_connect(int fd, const void* address, unsigned size) __asm__("connect");
int timed_connect(int fd, const void* address, unsigned size) {
    if (!asking) asking = now_ns();
    return next_connect(fd, address, size);
}

ssize_t timed_recvmsg(int fd, void* message, int flags) __asm__("recvmsg");
ssize_t timed_recvmsg(int fd, void* message, int flags) {
    if (!taking) taking = now_ns();
    return next_recvmsg(fd, message, flags);
}

struct ibv_context* ibv_import_device(int fd) {
    if (!opening) opening = now_ns();
    return next_import(fd);
}

static void open_bare(void) {
    struct ibv_device** devices = ibv_get_device_list(NULL);
    struct mlx5dv_context_attr devx = {.flags = MLX5DV_CONTEXT_FLAGS_DEVX};
    struct ibv_context* context = devices && *devices ? mlx5dv_open_device(*devices, &devx) : NULL;
    if (!context) err(1, "mlx5dv_open_device");
    ibv_free_device_list(devices);
    struct ibv_parent_domain_init_attr attr = {.pd = ibv_alloc_pd(context)};
    if (!attr.pd) err(1, "ibv_alloc_pd");
    paging = now_ns();
    for (int index = 0; index < TD_COUNT; index++) {
        attr.td = ibv_alloc_td(context, &(struct ibv_td_init_attr){0});
        if (!attr.td || !ibv_alloc_parent_domain(context, &attr)) err(1, "TD %d", index);
    }
    struct mlx5dv_var* var = mlx5dv_alloc_var(context, 0);
    if (!var || mmap(NULL, var->length, PROT_READ | PROT_WRITE, MAP_SHARED, context->cmd_fd,
                     var->mmap_off) == MAP_FAILED) {
        err(1, "VAR");
    }
}

static void check(int result) {
    if (result != 0) errx(1, "%s", verbshare_last_error());
}

static void open_leased(void) {
    struct verbshare_lease* lease;
    const struct verbshare_device* device;
    struct verbshare_td* td;
    struct verbshare_var* var;
    check(verbshare_open(NULL, &lease));
    check(verbshare_get_device(lease, 0, &device));
    paging = now_ns();
    for (int index = 0; index < TD_COUNT; index++) {
        check(verbshare_alloc_td(device, &td));
    }
    check(verbshare_map_var(device, 0, &var));
}

int main(int argc, char** argv) {
    if (argc != 2) errx(2, "usage: open-cost bare|lease");
    next_connect = dlsym(RTLD_NEXT, "connect");
    next_recvmsg = dlsym(RTLD_NEXT, "recvmsg");
    next_import = dlsym(RTLD_NEXT, "ibv_import_device");
    struct rusage before, after;
    getrusage(RUSAGE_SELF, &before);
    finding = now_ns();
    if (strcmp(argv[1], "lease") == 0) {
        open_leased();
    } else {
        asking = taking = opening = finding;
        open_bare();
    }
    long long end = now_ns();
    getrusage(RUSAGE_SELF, &after);
    if (!asking || !taking || !opening) errx(1, "verbshare_open made other calls than expected");
    printf(
        "\"nanoseconds\":%lld,\"finding\":%lld,\"asking\":%lld,\"taking\":%lld,"
        "\"opening\":%lld,\"paging\":%lld,\"faults\":%ld\n",
        end - finding, asking - finding, taking - asking, opening - taking, paging - opening,
        end - paging, after.ru_minflt + after.ru_majflt - before.ru_minflt - before.ru_majflt);
    fflush(stdout);
    while (getchar() != EOF) {
    }
    return 0;
}
