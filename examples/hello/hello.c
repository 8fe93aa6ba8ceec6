/* Opens the container's lease, moves data on one thread for each TD unit, and maps each VAR. */
#include <errno.h>
#include <getopt.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <verbshare.h>

#include "loopback.h"

enum { WORDS = 512, MAX_THREADS = 65536, PAUSE_US = 20000 };

struct worker {
    const struct verbshare_device* device;
    struct verbshare_td* td; /* NULL on a device without BlueFlame */
    pthread_t thread;
    uint64_t source[WORDS];
    uint64_t target[WORDS];
};

static atomic_bool holding;
static atomic_ulong writes;
static pthread_barrier_t first_writes_done;

static void fail(const char* step, const char* reason) {
    fprintf(stderr, "verbshare-hello: %s%s\n", step, reason);
    _exit(1);
}

/* Every verbshare call returns 0 or a negative errno, and leaves a sentence behind. */
static void must(int result) {
    if (result != 0) fail("", verbshare_last_error());
}

static void write_and_verify(struct worker* worker, struct loopback* loopback, struct ibv_mr* mr) {
    for (int i = 0; i < WORDS; i++) {
        worker->source[i] += i + 1;
    }
    struct ibv_sge from = {(uintptr_t)worker->source, sizeof worker->source, mr->lkey};
    int result =
        loopback_transfer(loopback, IBV_WR_RDMA_WRITE, from, (uintptr_t)worker->target, mr->rkey);
    if (result != 0) {
        must(verbshare_check(worker->device));
        fail("RDMA write: ", loopback_describe(result));
    }
    if (memcmp(worker->source, worker->target, sizeof worker->source) != 0) {
        fail("RDMA write: ", "the bytes did not arrive");
    }
    writes++;
}

static void* work(void* argument) {
    struct worker* worker = argument;
    struct ibv_mr* mr = ibv_reg_mr(worker->device->pd, worker, sizeof *worker,
                                   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    /* The library also explains the plain verbs that fail for memlock or the quota. */
    if (!mr) fail("", *verbshare_last_error() ? verbshare_last_error() : strerror(errno));

    /* A QP gets the TD's doorbell only if it is made on the TD's parent domain. */
    struct loopback loopback;
    int result = loopback_open(&loopback, worker->td ? worker->td->pd : worker->device->pd);
    if (result != 0) {
        fail("QP: ", *verbshare_last_error() ? verbshare_last_error() : loopback_describe(result));
    }

    write_and_verify(worker, &loopback, mr);
    printf("%s: QP %u %s: wrote and verified %zu bytes\n", worker->device->name,
           loopback.qp->qp_num, worker->td ? "in its own TD" : "without a TD",
           sizeof worker->source);
    pthread_barrier_wait(&first_writes_done);
    while (holding) {
        usleep(PAUSE_US);
        write_and_verify(worker, &loopback, mr);
    }
    loopback_close(&loopback);
    ibv_dereg_mr(mr);
    return NULL;
}

static void map_vars(const struct verbshare_device* device) {
    for (uint32_t index = 0; index < device->var_units; index++) {
        struct verbshare_var* var;
        must(verbshare_map_var(device, index, &var));
        printf("%s: mapped VAR %u: page %u, %u bytes\n", device->name, index, var->page_id,
               var->length);
        must(verbshare_unmap_var(var));
    }
}

/* Adds a device's workers: `wanted`, or else one for each TD unit, and at least one. */
static size_t add_workers(const struct verbshare_device* device, size_t wanted,
                          struct worker** workers, size_t count) {
    if (wanted == 0) wanted = device->td_units > 0 ? device->td_units : 1;
    *workers = reallocarray(*workers, count + wanted, sizeof **workers);
    if (!*workers) fail("", strerror(errno));
    for (size_t i = count; i < count + wanted; i++) {
        (*workers)[i] = (struct worker){.device = device};
        if (device->pages > 0) must(verbshare_alloc_td(device, &(*workers)[i].td));
    }
    return count + wanted;
}

static void run_workers(struct worker* workers, size_t count) {
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    sigaddset(&stop, SIGINT);
    if (holding) pthread_sigmask(SIG_BLOCK, &stop, NULL);

    pthread_barrier_init(&first_writes_done, NULL, count + 1);
    for (size_t i = 0; i < count; i++) {
        int code = pthread_create(&workers[i].thread, NULL, work, &workers[i]);
        if (code != 0) fail("pthread_create: ", strerror(code));
    }
    pthread_barrier_wait(&first_writes_done);
    while (holding) {
        printf("holding: %lu writes verified, none lost\n", writes);
        if (sigtimedwait(&stop, NULL, &(struct timespec){.tv_sec = 1}) > 0) holding = false;
    }
    for (size_t i = 0; i < count; i++) {
        pthread_join(workers[i].thread, NULL);
        if (workers[i].td) must(verbshare_free_td(workers[i].td));
    }
}

static void usage(FILE* stream, int status) {
    fputs(
        "usage: verbshare-hello [--threads N] [--hold]\n"
        "Opens the container's lease, makes an RDMA write in each TD, and maps each VAR.\n"
        "  --threads N  threads on each device, 1 to 65536 (default: one for each TD unit)\n"
        "  --hold       go on writing and verifying until SIGTERM\n",
        stream);
    exit(status);
}

/* Returns the number of threads, or 0 for the default. */
static size_t parse_options(int argc, char** argv) {
    static const struct option options[] = {{"threads", required_argument, NULL, 't'},
                                            {"hold", no_argument, NULL, 'k'},
                                            {"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'v'},
                                            {0}};
    long threads = 0;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        char* end;
        if (option == 't') {
            threads = strtol(optarg, &end, 10);
            if (*end != '\0' || threads < 1 || threads > MAX_THREADS) usage(stderr, 2);
        } else if (option == 'k') {
            holding = true;
        } else if (option == 'v') {
            printf("verbshare-hello %s\n", verbshare_version());
            exit(0);
        } else {
            usage(option == 'h' ? stdout : stderr, option == 'h' ? 0 : 2);
        }
    }
    if (optind != argc) usage(stderr, 2);
    return threads;
}

int main(int argc, char** argv) {
    size_t threads = parse_options(argc, argv);
    setlinebuf(stdout);

    struct verbshare_lease* lease;
    uint32_t devices;
    must(verbshare_open(NULL, &lease));
    must(verbshare_count_devices(lease, &devices));

    struct worker* workers = NULL;
    size_t count = 0;
    for (uint32_t index = 0; index < devices; index++) {
        const struct verbshare_device* device;
        must(verbshare_get_device(lease, index, &device));
        printf("%s: lease on %s with %u TD and %u VAR units, PD %u\n", device->name,
               device->address, device->td_units, device->var_units, device->pd_number);
        count = add_workers(device, threads, &workers, count);
        map_vars(device);
    }
    run_workers(workers, count);
    free(workers);

    must(verbshare_close(lease));
    printf("ok: %lu writes verified on %zu threads\n", writes, count);
    return 0;
}
