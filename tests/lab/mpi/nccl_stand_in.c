/* A stand-in for nccl-tests, for hosts without GPUs. It uses no NCCL, and measures nothing.
 *
 * The ranks meet, add up their numbers, and each reports what it was started with. STAND_IN_HOLD=1 makes them wait
 * after that, and ignore TERM as a rank that is stuck in a driver does. They give up after two minutes.
 */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, ranks, sum;
    char host[256] = "";
    const char *value = getenv("STAND_IN_VALUE");

    alarm(120);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    gethostname(host, sizeof host - 1);
    printf("stand-in for nccl-tests\t%d\t%d\t%d\t%s\t%s", rank, ranks, sum, host, value ? value : "");
    for (int i = 1; i < argc; i++) printf("\t%s", argv[i]);
    printf("\n");
    fflush(stdout);
    /* As NCCL opens NCCL_DEBUG_FILE. */
    FILE *log = fopen("/dev/stderr", "w");
    if (log) {
        fprintf(log, "stand-in log of rank %d\n", rank);
        fclose(log);
    }
    if (getenv("STAND_IN_HOLD")) {
        signal(SIGTERM, SIG_IGN);
        fclose(fopen("/run/lock/stand-in-holds", "w"));
        for (;;) pause();
    }
    return MPI_Finalize();
}
