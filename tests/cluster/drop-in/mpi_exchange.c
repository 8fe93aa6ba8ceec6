/* mpi-exchange MIB: two ranks send each other one message of that size, and check every word.
 * UCX sends so large a message straight from the buffer, which it therefore registers whole. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static uint64_t word_from(int rank, int at) {
    return (uint64_t)(at + 1) * 0x9e3779b97f4a7c15 + (uint64_t)rank;
}

static void send_words(uint64_t* words, int count, int rank, int peer) {
    for (int at = 0; at < count; at++)
        words[at] = word_from(rank, at);
    MPI_Send(words, count, MPI_UINT64_T, peer, 0, MPI_COMM_WORLD);
}

static int count_wrong_words(uint64_t* words, int count, int peer) {
    MPI_Recv(words, count, MPI_UINT64_T, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    int wrong = 0;
    for (int at = 0; at < count; at++)
        wrong += words[at] != word_from(peer, at);
    return wrong;
}

int main(int argc, char** argv) {
    int rank = 0;
    int ranks = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const long mib = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    uint64_t* words = mib > 0 && mib <= 1024 ? aligned_alloc(4096, (size_t)mib << 20) : NULL;
    if (words == NULL || ranks != 2) {
        fprintf(stderr, "usage: mpirun -np 2 mpi-exchange MIB, of 1 to 1024\n");
        return MPI_Abort(MPI_COMM_WORLD, 2);
    }

    const int count = (int)((mib << 20) / (long)sizeof *words);
    if (rank == 0) send_words(words, count, rank, 1);
    const int wrong = count_wrong_words(words, count, 1 - rank);
    if (rank == 1) send_words(words, count, rank, 0);

    char host[256] = "";
    struct rlimit memlock;
    gethostname(host, sizeof host - 1);
    getrlimit(RLIMIT_MEMLOCK, &memlock);
    printf("rank %d on %s may lock %llu KiB, and received %ld MiB with %d wrong words\n", rank,
           host, (unsigned long long)memlock.rlim_cur >> 10, mib, wrong);
    MPI_Finalize();
    free(words);
    return wrong != 0;
}
