// Ranks pass small and large messages round a ring. The large ones make them read each other by process id.
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { LARGE = 1 << 18 };
static int out[LARGE], in[LARGE];

int main(int count, char **words) {
    int rank, size, go = 0;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    for (int round = 0; !go; round++) {
        int length = round % 2 ? LARGE : 16;
        for (int i = 0; i < length; i++) out[i] = round + rank + i;
        MPI_Sendrecv(out, length, MPI_INT, next, 0, in, length, MPI_INT, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < length; i++)
            if (in[i] != round + previous + i) MPI_Abort(MPI_COMM_WORLD, 1);
        if (rank == 0) {
            printf("%d\n", round);
            fflush(stdout);
            if (round == 3) fclose(fopen("ready", "w"));
            usleep(5000);
            go = access("go", F_OK) == 0;
        }
        MPI_Bcast(&go, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
