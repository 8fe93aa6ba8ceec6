/* create-cost REPEATS WRAPPER...: times ibv_reg_mr and ibv_create_qp, each with its destroy, in two
 * copies of itself that take turns: one on the bare device, and one under WRAPPER. It prints a line
 * of JSON for each verb, number of threads and repeat, with the nanoseconds for one pair. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PAIRS = 96, MOST_THREADS = 8 };

struct trial {
    int makes_qps;
    int threads;
};

static struct ibv_pd* pd;
static struct ibv_cq* cq;
static struct trial trial;
static pthread_barrier_t barrier;

static void make_and_destroy(void* page) {
    if (trial.makes_qps) {
        struct ibv_qp_init_attr attr = {
            .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
        struct ibv_qp* qp = ibv_create_qp(pd, &attr);
        if (!qp || ibv_destroy_qp(qp) != 0) err(1, "QP");
    } else {
        struct ibv_mr* mr = ibv_reg_mr(pd, page, 4096, IBV_ACCESS_LOCAL_WRITE);
        if (!mr || ibv_dereg_mr(mr) != 0) err(1, "MR");
    }
}

/* The barriers are so that neither starting nor ending a thread is timed. */
static void* take_share(void* nanoseconds) {
    void* page = aligned_alloc(4096, 4096);
    make_and_destroy(page);
    struct timespec start, end;
    pthread_barrier_wait(&barrier);
    clock_gettime(CLOCK_MONOTONIC, &start);
    pthread_barrier_wait(&barrier);
    for (int pair = 0; pair < PAIRS / trial.threads; pair++) {
        make_and_destroy(page);
    }
    pthread_barrier_wait(&barrier);
    clock_gettime(CLOCK_MONOTONIC, &end);
    *(long*)nanoseconds = (end.tv_sec - start.tv_sec) * 1000000000L + end.tv_nsec - start.tv_nsec;
    free(page);
    return NULL;
}

/* Runs each trial that comes on stdin, and writes its time to stdout. */
static int serve(void) {
    struct ibv_device** devices = ibv_get_device_list(NULL);
    struct ibv_context* context = devices && *devices ? ibv_open_device(*devices) : NULL;
    if (!context || !(pd = ibv_alloc_pd(context)) ||
        !(cq = ibv_create_cq(context, 8, NULL, NULL, 0))) {
        err(1, "no device");
    }
    while (read(STDIN_FILENO, &trial, sizeof trial) == sizeof trial) {
        pthread_t threads[MOST_THREADS];
        long nanoseconds[MOST_THREADS] = {0};
        pthread_barrier_init(&barrier, NULL, trial.threads);
        for (int index = 0; index < trial.threads; index++) {
            pthread_create(&threads[index], NULL, take_share, &nanoseconds[index]);
        }
        for (int index = 0; index < trial.threads; index++) {
            pthread_join(threads[index], NULL);
        }
        pthread_barrier_destroy(&barrier);
        if (write(STDOUT_FILENO, nanoseconds, sizeof(long)) < 0) err(1, "write");
    }
    return 0;
}

struct server {
    int trials;
    int times;
};

static struct server start_server(char** command) {
    int in[2], out[2];
    pid_t pid;
    posix_spawn_file_actions_t actions;
    if (pipe2(in, O_CLOEXEC) != 0 || pipe2(out, O_CLOEXEC) != 0) err(1, "pipe");
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, in[0], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, out[1], STDOUT_FILENO);
    if (posix_spawnp(&pid, command[0], &actions, NULL, command, environ) != 0) {
        errx(1, "cannot run %s", command[0]);
    }
    posix_spawn_file_actions_destroy(&actions);
    close(in[0]);
    close(out[1]);
    return (struct server){in[1], out[0]};
}

static long time_of(struct server server, struct trial asked) {
    long nanoseconds;
    if (write(server.trials, &asked, sizeof asked) < 0 ||
        read(server.times, &nanoseconds, sizeof nanoseconds) != sizeof nanoseconds) {
        errx(1, "a copy has failed");
    }
    return nanoseconds / PAIRS;
}

int main(int argc, char** argv) {
    if (argc == 1) return serve();
    const int repeats = atoi(argv[1]);
    char* wrapped[argc];
    for (int index = 2; index < argc; index++) {
        wrapped[index - 2] = argv[index];
    }
    wrapped[argc - 2] = argv[0];
    wrapped[argc - 1] = NULL;
    const struct server servers[] = {start_server(&wrapped[argc - 2]), start_server(wrapped)};

    /* The first round warms both. */
    for (int round = 0; round <= repeats; round++) {
        for (int kind = 0; kind < 4; kind++) {
            const struct trial asked = {kind / 2, kind % 2 ? MOST_THREADS : 1};
            long times[2];
            times[round % 2] = time_of(servers[round % 2], asked);
            times[1 - round % 2] = time_of(servers[1 - round % 2], asked);
            if (round == 0) continue;
            printf("{\"verb\":\"%s\",\"threads\":%d,\"bare\":%ld,\"lease\":%ld}\n",
                   asked.makes_qps ? "ibv_create_qp" : "ibv_reg_mr", asked.threads, times[0],
                   times[1]);
        }
    }
    close(servers[0].trials);
    close(servers[1].trials);
    while (wait(NULL) > 0) {
    }
    return 0;
}
