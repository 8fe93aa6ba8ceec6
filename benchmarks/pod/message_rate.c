/* message-rate THREADS SECONDS: on the lease, for 1 to THREADS threads, the rate of 8-byte RDMA
 * writes with a TD for each thread and with none. Each thread has a QP that is connected to itself,
 * and rings the doorbell for every write. Prints a Markdown table of medians.
 *
 * Without TDs libmlx5 takes up to 8 pages, so the lease needs that many, and one for each thread.
 */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <verbshare.h>

#include "loopback.h"

enum { MAX_THREADS = 256, REPEATS = 3, BATCH = 64, BATCHES_IN_FLIGHT = 2 };

/* A page apart, so that neither the CPUs nor the NIC share a line between threads. */
static struct lane {
    _Alignas(4096) uint64_t target;
    _Alignas(256) struct loopback queue;
    struct verbshare_td* td;
    struct ibv_mr* mr;
    pthread_t thread;
    double rate;
} lanes[MAX_THREADS];

static pthread_barrier_t start;
static atomic_bool stop;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void check(int result) {
    if (result != 0) errx(1, "%s", verbshare_last_error());
}

/* Only its last write is signalled. */
static void post_batch(struct lane* lane, uint64_t* count) {
    struct ibv_sge source = {(uintptr_t)count, sizeof *count};
    struct ibv_send_wr request = {.sg_list = &source,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_RDMA_WRITE,
                                  .wr.rdma = {(uintptr_t)&lane->target, lane->mr->rkey}};
    for (int left = BATCH; left > 0; left--) {
        ++*count;
        request.send_flags = IBV_SEND_INLINE | (left == 1 ? IBV_SEND_SIGNALED : 0);
        struct ibv_send_wr* refused;
        if (ibv_post_send(lane->queue.qp, &request, &refused) != 0) errx(1, "a post failed");
    }
}

static void await_batch(struct lane* lane) {
    struct ibv_wc completion;
    int found;
    while ((found = ibv_poll_cq(lane->queue.cq, 1, &completion)) == 0) {
    }
    if (found < 0) errx(1, "a poll failed");
    if (completion.status != 0) errx(1, "a write failed: %s", loopback_describe(completion.status));
}

static void* send_until_stopped(void* argument) {
    struct lane* lane = argument;
    uint64_t count = 0;
    pthread_barrier_wait(&start);
    double began = now();
    int in_flight = 0;
    do {
        post_batch(lane, &count);
        if (++in_flight < BATCHES_IN_FLIGHT) continue;
        await_batch(lane);
        in_flight--;
    } while (!atomic_load_explicit(&stop, memory_order_relaxed));
    while (in_flight-- > 0) {
        await_batch(lane);
    }
    lane->rate = count / (now() - began);
    if (*(volatile uint64_t*)&lane->target != count) errx(1, "the last write did not arrive");
    return NULL;
}

static void open_lane(struct lane* lane, const struct verbshare_device* device, bool with_td) {
    *lane = (struct lane){0};
    if (with_td) check(verbshare_alloc_td(device, &lane->td));
    lane->mr = ibv_reg_mr(device->pd, &lane->target, sizeof lane->target,
                          IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    lane->queue.cq = ibv_create_cq(device->context, BATCHES_IN_FLIGHT, NULL, NULL, 0);
    if (!lane->mr || !lane->queue.cq) err(1, "no MR or CQ. %s", verbshare_last_error());
    struct ibv_qp_init_attr attr = {.send_cq = lane->queue.cq,
                                    .recv_cq = lane->queue.cq,
                                    .cap = {.max_send_wr = BATCH * BATCHES_IN_FLIGHT,
                                            .max_send_sge = 1,
                                            .max_inline_data = sizeof lane->target},
                                    .qp_type = IBV_QPT_RC};
    lane->queue.qp = ibv_create_qp(with_td ? lane->td->pd : device->pd, &attr);
    if (!lane->queue.qp) err(1, "no QP. %s", verbshare_last_error());
    int result = loopback_connect(&lane->queue, lane->queue.qp->qp_num);
    if (result != 0) errx(1, "%s", loopback_describe(result));
}

static void close_lane(struct lane* lane) {
    loopback_close(&lane->queue);
    ibv_dereg_mr(lane->mr);
    if (lane->td) check(verbshare_free_td(lane->td));
}

/* Gives each thread a CPU of its own, as far as they go. */
static void start_lane(int index) {
    cpu_set_t allowed, chosen;
    sched_getaffinity(0, sizeof allowed, &allowed);
    CPU_ZERO(&chosen);
    for (int cpu = 0, skip = index % CPU_COUNT(&allowed); cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &allowed) && skip-- == 0) CPU_SET(cpu, &chosen);
    }
    if (pthread_create(&lanes[index].thread, NULL, send_until_stopped, &lanes[index]) != 0 ||
        pthread_setaffinity_np(lanes[index].thread, sizeof chosen, &chosen) != 0) {
        errx(1, "cannot start thread %d", index);
    }
}

/* Each run has a context of its own, so that it inherits no registers from the last. */
static double measure(int threads, bool with_td, double seconds) {
    struct verbshare_lease* lease;
    const struct verbshare_device* device;
    check(verbshare_open(NULL, &lease));
    check(verbshare_get_device(lease, 0, &device));
    stop = false;
    pthread_barrier_init(&start, NULL, threads + 1);
    for (int index = 0; index < threads; index++) {
        open_lane(&lanes[index], device, with_td);
        start_lane(index);
    }
    pthread_barrier_wait(&start);
    time_t whole = (time_t)seconds;
    nanosleep(&(struct timespec){whole, (long)((seconds - whole) * 1e9)}, NULL);
    stop = true;
    double rate = 0;
    for (int index = 0; index < threads; index++) {
        pthread_join(lanes[index].thread, NULL);
        rate += lanes[index].rate;
    }
    for (int index = 0; index < threads; index++) {
        close_lane(&lanes[index]);
    }
    pthread_barrier_destroy(&start);
    check(verbshare_close(lease));
    return rate;
}

static int compare_rates(const void* left, const void* right) {
    double difference = *(const double*)left - *(const double*)right;
    return (difference > 0) - (difference < 0);
}

static double median(double* rates) {
    qsort(rates, REPEATS, sizeof *rates, compare_rates);
    return rates[REPEATS / 2];
}

int main(int argc, char** argv) {
    long most = argc == 3 ? strtol(argv[1], NULL, 10) : 0;
    double seconds = argc == 3 ? strtod(argv[2], NULL) : 0;
    if (most < 1 || most > MAX_THREADS || !(seconds > 0 && seconds <= 3600)) {
        errx(2, "usage: message-rate THREADS SECONDS (at most %d and 3600)", MAX_THREADS);
    }
    /* Keeps the lease from being drained between runs. */
    struct verbshare_lease* lease;
    check(verbshare_open(NULL, &lease));

    puts("| Threads | Writes a second, with TDs | Without | Ratio |\n|---|---|---|---|");
    for (int threads = 1; threads <= most; threads++) {
        double with[REPEATS], without[REPEATS];
        for (int repeat = 0; repeat < REPEATS; repeat++) {
            with[repeat] = measure(threads, true, seconds);
            without[repeat] = measure(threads, false, seconds);
        }
        printf("| %d | %.0f | %.0f | %.2f |\n", threads, median(with), median(without),
               median(with) / median(without));
        fflush(stdout);
    }
    check(verbshare_close(lease));
    return 0;
}
