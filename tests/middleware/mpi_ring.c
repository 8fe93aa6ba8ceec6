/* Passes messages of several sizes around the ranks, and checks every byte. The sizes reach UCX's
 * inline, copied and rendezvous protocols. */
#include <mpi.h>
#include <stdio.h>

enum { LARGEST = 1 << 18 };

static unsigned char byte_from(int rank, int size, int at) {
    return (unsigned char)(rank * 61 + size + at % 251);
}

static int count_wrong_bytes(int rank, int ranks, int size) {
    static unsigned char out[LARGEST];
    static unsigned char in[LARGEST];
    const int previous = (rank + ranks - 1) % ranks;
    for (int at = 0; at < size; at++) {
        out[at] = byte_from(rank, size, at);
        in[at] = (unsigned char)~byte_from(previous, size, at);
    }
    MPI_Sendrecv(out, size, MPI_BYTE, (rank + 1) % ranks, 0, in, size, MPI_BYTE, previous, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    int wrong = 0;
    for (int at = 0; at < size; at++) {
        wrong += in[at] != byte_from(previous, size, at);
    }
    return wrong;
}

int main(int argc, char** argv) {
    int rank = 0;
    int ranks = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    int wrong = 0;
    int passed = 0;
    for (int size = 1; size <= LARGEST; size *= 8) {
        wrong += count_wrong_bytes(rank, ranks, size);
        passed += size * ranks;
    }
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("%d ranks passed %d bytes, %d of them wrong\n", ranks, passed, wrong);
    MPI_Finalize();
    return wrong != 0;
}
