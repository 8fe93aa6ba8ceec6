/* A verbs program that takes its arguments as steps, and prints a line for each. A step that fails
 * prints why, and the rest still run. Steps use the context that was opened last. */
#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "loopback.h"

static struct ibv_context* context;
static struct ibv_pd* pd;
static struct loopback queue; /* the newest */
static struct {
    int fd;
    ino_t inode;
} files[10];

static int move_bytes(struct ibv_pd* domain) {
    static char memory[2][16] = {"some bytes"};
    memset(memory[1], 0, sizeof memory[1]);
    int result = loopback_open(&queue, domain);
    if (result != 0) return result;
    struct ibv_mr* mr =
        ibv_reg_mr(pd, memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    if (!mr) return -errno;
    struct ibv_sge source = {(uintptr_t)memory[0], sizeof memory[0], mr->lkey};
    result = loopback_transfer(&queue, IBV_WR_RDMA_WRITE, source, (uintptr_t)memory[1], mr->rkey);
    return result == 0 && strcmp(memory[0], memory[1]) != 0 ? -EBADMSG : result;
}

static int list(void) {
    struct ibv_device** devices = ibv_get_device_list(NULL);
    if (!devices) return -errno;
    for (struct ibv_device** device = devices; *device; device++) {
        printf("%s ", (*device)->name);
    }
    ibv_free_device_list(devices);
    return 0;
}

static int open_first(int devx) {
    struct ibv_device** devices = ibv_get_device_list(NULL);
    if (!devices) return -errno;
    errno = ENODEV;
    context = NULL;
    struct mlx5dv_context_attr attr = {.flags = MLX5DV_CONTEXT_FLAGS_DEVX};
    if (*devices) context = devx ? mlx5dv_open_device(*devices, &attr) : ibv_open_device(*devices);
    int result = context && (pd = ibv_alloc_pd(context)) ? 0 : -errno;
    ibv_free_device_list(devices);
    return result;
}

static int register_umem(void) {
    static _Alignas(4096) char page[4096];
    return mlx5dv_devx_umem_reg(context, page, sizeof page, IBV_ACCESS_LOCAL_WRITE) ? 0 : -errno;
}

static int make_qps(int count) {
    int result = 0;
    while (result == 0 && count-- > 0) {
        result = move_bytes(pd);
    }
    return result;
}

static int make_tds(int count) {
    struct ibv_parent_domain_init_attr parent = {.pd = pd};
    while (count-- > 0) {
        parent.td = ibv_alloc_td(context, &(struct ibv_td_init_attr){0});
        if (!parent.td) return -errno;
    }
    struct ibv_pd* last = ibv_alloc_parent_domain(context, &parent);
    return last ? move_bytes(last) : -errno;
}

static int make_and_free_tds(int count) {
    if (count == 0) return 0;
    struct ibv_td* td = ibv_alloc_td(context, &(struct ibv_td_init_attr){0});
    if (!td) return -errno;
    int result = make_and_free_tds(count - 1);
    ibv_dealloc_td(td);
    return result;
}

/* BlueFlame leaves a copy of the work request in the register, which only a simulated NIC can show.
 */
static int show_blueflame(void) {
    struct mlx5dv_qp qp = {0};
    struct mlx5dv_obj object = {.qp = {queue.qp, &qp}};
    if (!queue.qp || mlx5dv_init_obj(&object, MLX5DV_OBJ_QP) != 0) return -EINVAL;
    int copied = 0;
    for (int half = 0; half < 2 && qp.bf.size != 0; half++) {
        copied |= !memcmp((char*)qp.bf.reg + half * qp.bf.size + 16, (char*)qp.sq.buf + 16, 32);
    }
    printf(copied ? "on " : "off ");
    return 0;
}

static int use_var(int keep) {
    struct mlx5dv_var* var = mlx5dv_alloc_var(context, 0);
    if (!var) return -errno;
    void* page = mmap(NULL, var->length, PROT_WRITE, MAP_SHARED, context->cmd_fd, var->mmap_off);
    if (page == MAP_FAILED) return -errno;
    printf("page %u ", var->page_id);
    munmap(page, var->length);
    if (!keep) mlx5dv_free_var(var);
    return 0;
}

static int pin(size_t bytes) {
    void* memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return ibv_reg_mr(pd, memory, bytes, IBV_ACCESS_LOCAL_WRITE) ? 0 : -errno;
}

static int open_files(void) {
    for (size_t index = 0; index < sizeof files / sizeof *files; index++) {
        struct stat status;
        files[index].fd = memfd_create("file", 0);
        if (fstat(files[index].fd, &status) != 0) return -errno;
        files[index].inode = status.st_ino;
    }
    return 0;
}

static int check_files(void) {
    for (size_t index = 0; index < sizeof files / sizeof *files; index++) {
        struct stat status;
        if (fstat(files[index].fd, &status) != 0 || status.st_ino != files[index].inode) {
            return -EBADF;
        }
    }
    return 0;
}

/* Prints each SIGINT, until SIGTERM. */
static int watch_signals(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    for (int number = 0; fflush(stdout), sigwait(&signals, &number), number == SIGINT;) {
        printf("INT ");
    }
    return 0;
}

/* The child takes the remaining steps. */
static int fork_and_follow(void) {
    pid_t child = fork();
    if (child <= 0) return child == 0 ? 0 : -errno;
    int status = 0;
    waitpid(child, &status, 0);
    _exit(status != 0);
}

static int take_step(const char* name, int number) {
    if (!strcmp(name, "list")) return list();
    if (!strcmp(name, "open")) return open_first(0);
    if (!strcmp(name, "open-devx")) return open_first(1);
    if (!strcmp(name, "import")) return (context = ibv_import_device(number)) ? 0 : -errno;
    if (!strcmp(name, "fork")) return fork_and_follow();
    if (!strcmp(name, "close-fds")) return close_range(3, ~0U, 0) == 0 ? 0 : -errno;
    if (!strcmp(name, "open-files")) return open_files();
    if (!strcmp(name, "check-files")) return check_files();
    if (!strcmp(name, "wait")) return getchar() == EOF ? -EPIPE : 0;
    if (!strcmp(name, "own-group")) return setpgid(0, 0) == 0 ? 0 : -errno;
    if (!strcmp(name, "signals")) return watch_signals();
    if (!strcmp(name, "crash")) return raise(SIGKILL);
    if (!context) return -EBADF;
    if (!strcmp(name, "import-pd")) return (pd = ibv_import_pd(context, number)) ? 0 : -errno;
    if (!strcmp(name, "close")) return ibv_close_device(context) == 0 ? 0 : -errno;
    if (!strcmp(name, "umem")) return register_umem();
    if (!strcmp(name, "qps")) return make_qps(number);
    if (!strcmp(name, "tds")) return make_tds(number);
    if (!strcmp(name, "tds-and-free")) return make_and_free_tds(number);
    if (!strcmp(name, "blueflame")) return show_blueflame();
    if (!strcmp(name, "var")) return use_var(1);
    if (!strcmp(name, "var-and-free")) return use_var(0);
    if (!strcmp(name, "pin-mib")) return pin((size_t)number << 20);
    return -EINVAL;
}

int main(int argc, char** argv) {
    int failed = 0;
    for (int index = 1; index < argc; index++) {
        char* number = strchr(argv[index], '=');
        if (number) *number++ = '\0';
        /* Buffered, so that it comes after whatever the step writes to stderr. */
        printf("%s: ", argv[index]);
        int result = take_step(argv[index], number ? (int)strtol(number, NULL, 10) : 0);
        puts(result == 0 ? "ok" : loopback_describe(result));
        fflush(stdout);
        failed |= result != 0;
    }
    _exit(failed); /* it frees nothing, which a leak check at exit would report */
}
