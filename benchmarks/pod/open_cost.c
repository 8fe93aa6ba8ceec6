/* open-cost bare|lease: gets a DEVX context, a PD, 8 TDs with their parent domains and a mapped
 * VAR. Prints the nanoseconds that it took, and keeps them all until stdin ends. */
#include <err.h>
#include <infiniband/mlx5dv.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <verbshare.h>

enum { TD_COUNT = 8 };

static void open_bare(void) {
    struct ibv_device** devices = ibv_get_device_list(NULL);
    struct mlx5dv_context_attr devx = {.flags = MLX5DV_CONTEXT_FLAGS_DEVX};
    struct ibv_context* context = devices && *devices ? mlx5dv_open_device(*devices, &devx) : NULL;
    if (!context) err(1, "mlx5dv_open_device");
    ibv_free_device_list(devices);
    struct ibv_parent_domain_init_attr attr = {.pd = ibv_alloc_pd(context)};
    if (!attr.pd) err(1, "ibv_alloc_pd");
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
    for (int index = 0; index < TD_COUNT; index++) {
        check(verbshare_alloc_td(device, &td));
    }
    check(verbshare_map_var(device, 0, &var));
}

static long long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

int main(int argc, char** argv) {
    if (argc != 2) errx(2, "usage: open-cost bare|lease");
    long long start = now_ns();
    strcmp(argv[1], "lease") == 0 ? open_leased() : open_bare();
    printf("%lld ns\n", now_ns() - start);
    fflush(stdout);
    while (getchar() != EOF) {
    }
    return 0;
}
