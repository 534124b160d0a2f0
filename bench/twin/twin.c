/* The C twin of ../workloads: the same steps, timed the same way, on any MPI library.
 * Each argument is NAME:SIZE. For each, rank 0 prints "result NAME:SIZE NANOSECONDS". */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
enum { WINDOW = 64, TRIALS = 5, LINE = 64 };
static const double TRIAL_SECONDS = 0.02;

static int rank, ranks, peer, size, root;
static char *out, *in;
static MPI_Request *requests;
static MPI_Status *statuses;
static volatile char checksum;

static void bounce_from(char *buf, int source) {
	if (rank == 0) MPI_Send(buf, size, MPI_BYTE, peer, 0, WORLD);
	MPI_Recv(buf, size, MPI_BYTE, source, 0, WORLD, IGNORE);
	if (rank == 1) MPI_Send(buf, size, MPI_BYTE, peer, 0, WORLD);
}

static void bounce(void) { bounce_from(out, peer); }
static void unaligned(void) { bounce_from(out + 1 + 2 * rank, peer); }
static void anysource(void) { bounce_from(out, MPI_ANY_SOURCE); }

static void ssend(void) {
	if (rank == 0) MPI_Ssend(out, size, MPI_BYTE, peer, 0, WORLD);
	MPI_Recv(out, size, MPI_BYTE, peer, 0, WORLD, IGNORE);
	if (rank == 1) MPI_Ssend(out, size, MPI_BYTE, peer, 0, WORLD);
}

static void write_and_send(void) {
	memset(out, 0, size);
	MPI_Send(out, size, MPI_BYTE, peer, 0, WORLD);
}

static void touched(void) {
	if (rank == 0) write_and_send();
	MPI_Recv(in, size, MPI_BYTE, peer, 0, WORLD, IGNORE);
	char sum = 0;
	for (int i = 0; i < size; i += LINE) sum += in[i];
	checksum = sum;
	if (rank == 1) write_and_send();
}

static void stream(void) {
	for (int i = 0; i < WINDOW; i++) {
		if (rank == 0) MPI_Isend(out + (size_t)i * size, size, MPI_BYTE, peer, 0, WORLD, &requests[i]);
		else MPI_Irecv(in + (size_t)i * size, size, MPI_BYTE, peer, 0, WORLD, &requests[i]);
	}
	MPI_Waitall(WINDOW, requests, statuses);
	if (rank == 0) MPI_Recv(NULL, 0, MPI_BYTE, peer, 1, WORLD, IGNORE);
	else MPI_Send(NULL, 0, MPI_BYTE, peer, 1, WORLD);
}

static void exchange(void) {
	MPI_Sendrecv(out, size, MPI_BYTE, peer, 0, in, size, MPI_BYTE, peer, 0, WORLD, IGNORE);
}

/* Here size is the number of receives. */
static void match(void) {
	if (rank == 0) {
		MPI_Recv(NULL, 0, MPI_BYTE, peer, 0, WORLD, IGNORE);
		for (int tag = size - 1; tag >= 0; tag--) MPI_Send(out, 8, MPI_BYTE, peer, tag, WORLD);
		return;
	}
	for (int tag = 0; tag < size; tag++) MPI_Irecv(in + 8 * tag, 8, MPI_BYTE, peer, tag, WORLD, &requests[tag]);
	MPI_Send(NULL, 0, MPI_BYTE, peer, 0, WORLD);
	MPI_Waitall(size, requests, statuses);
}

static void ring(void) {
	if (rank == 0) MPI_Send(out, size, MPI_BYTE, 1, 0, WORLD);
	MPI_Recv(out, size, MPI_BYTE, (rank + ranks - 1) % ranks, 0, WORLD, IGNORE);
	if (rank != 0) MPI_Send(out, size, MPI_BYTE, (rank + 1) % ranks, 0, WORLD);
}

/* The root moves on with each call, so that no rank can run far ahead. */
static int next_root(void) { return root = (root + 1) % ranks; }

static void barrier(void) { MPI_Barrier(WORLD); }
static void bcast(void) { MPI_Bcast(out, size, MPI_BYTE, next_root(), WORLD); }
static void allreduce(void) { MPI_Allreduce(out, in, size / 8, MPI_DOUBLE, MPI_SUM, WORLD); }
static void reduce(void) { MPI_Reduce(out, in, size / 8, MPI_DOUBLE, MPI_SUM, next_root(), WORLD); }
static void gather(void) { MPI_Gather(out, size, MPI_BYTE, in, size, MPI_BYTE, next_root(), WORLD); }
static void scatter(void) { MPI_Scatter(out, size, MPI_BYTE, in, size, MPI_BYTE, next_root(), WORLD); }
static void allgather(void) { MPI_Allgather(out, size, MPI_BYTE, in, size, MPI_BYTE, WORLD); }
static void alltoall(void) { MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, WORLD); }

static double run(void (*step)(void), long steps) {
	MPI_Barrier(WORLD);
	double seconds = -MPI_Wtime();
	for (long i = 0; i < steps; i++) step();
	seconds += MPI_Wtime();
	MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, WORLD);
	return seconds;
}

static int ascending(const void *a, const void *b) {
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Returns the median trial's seconds for a step. */
static double measure(void (*step)(void)) {
	long steps = 1;
	run(step, 2);
	while (run(step, steps) < TRIAL_SECONDS / 2) steps *= 2;
	double trials[TRIALS];
	for (int i = 0; i < TRIALS; i++) trials[i] = run(step, steps) / steps;
	qsort(trials, TRIALS, sizeof *trials, ascending);
	return trials[TRIALS / 2];
}

static char *buffer(size_t bytes) {
	char *buf = malloc(bytes + LINE);
	return memset(buf, 1, bytes + LINE);
}

static void report(const char *spec) {
	char name[32];
	if (sscanf(spec, "%31[a-z]:%d", name, &size) != 2) MPI_Abort(WORLD, 2);
	const struct {
		const char *name;
		void (*step)(void);
		int buffers, units; /* sizes of memory each way; reported units in a step */
	} workloads[] = {
		{"bounce", bounce, 1, 2}, {"unaligned", unaligned, 1, 2}, {"anysource", anysource, 1, 2},
		{"ssend", ssend, 1, 2}, {"touched", touched, 1, 2}, {"stream", stream, WINDOW, WINDOW},
		{"exchange", exchange, 1, 1}, {"match", match, 8, size}, {"ring", ring, 1, ranks},
		{"barrier", barrier, 1, 1}, {"bcast", bcast, 1, 1}, {"allreduce", allreduce, 1, 1},
		{"reduce", reduce, 1, 1}, {"gather", gather, ranks, 1}, {"scatter", scatter, ranks, 1},
		{"allgather", allgather, ranks, 1}, {"alltoall", alltoall, ranks, 1},
	};
	for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++) {
		if (strcmp(name, workloads[i].name) != 0) continue;
		out = buffer((size_t)size * workloads[i].buffers);
		in = buffer((size_t)size * workloads[i].buffers);
		requests = malloc(workloads[i].units * sizeof *requests);
		statuses = MPI_STATUSES_IGNORE;
		double seconds = measure(workloads[i].step) / workloads[i].units;
		if (rank == 0) printf("result %s %.2f\n", spec, seconds * 1e9);
		fflush(stdout);
		free(out), free(in), free(requests);
		return;
	}
	MPI_Abort(WORLD, 2);
}

int main(int argc, char **argv) {
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	peer = 1 - rank;
	for (int i = 1; i < argc; i++) report(argv[i]);
	return MPI_Finalize();
}
