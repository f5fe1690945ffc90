/* A stand-in for nccl-tests, for hosts without GPUs. It uses no NCCL, and measures nothing.
 *
 * The ranks meet, add up their numbers, and each reports what it was started with. STAND_IN_HOLD=1 makes them wait
 * after that, and ignore TERM as a rank that is stuck in a driver does. They give up after two minutes.
 */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* As in nccl-tests. A launcher may splice the lines of two ranks that print at once. */
static void print_by_first_rank(const char *own, int rank, int ranks) {
    if (rank) {
        MPI_Send(own, strlen(own) + 1, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
        return;
    }
    puts(own);
    for (int other = 1; other < ranks; other++) {
        MPI_Status status;
        int size;
        MPI_Probe(other, 0, MPI_COMM_WORLD, &status);
        MPI_Get_count(&status, MPI_CHAR, &size);
        char line[size];
        MPI_Recv(line, size, MPI_CHAR, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        puts(line);
    }
    fflush(stdout);
}

int main(int argc, char **argv) {
    int rank, ranks, sum;
    char host[256] = "", *line;
    size_t size;
    const char *value = getenv("STAND_IN_VALUE");

    alarm(120);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    gethostname(host, sizeof host - 1);
    FILE *report = open_memstream(&line, &size);
    fprintf(report, "stand-in for nccl-tests\t%d\t%d\t%d\t%s\t%s", rank, ranks, sum, host, value ? value : "");
    for (int i = 1; i < argc; i++) fprintf(report, "\t%s", argv[i]);
    fclose(report);
    print_by_first_rank(line, rank, ranks);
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
