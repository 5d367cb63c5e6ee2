// Tests an MPI library on the provider, with at least two ranks. The arguments name the cases to
// run, and by default those that are quick do. threads must come first.
// scripts/test-mpi builds and runs it.
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

static int rank, ranks, next, previous;

static void fail(const char *condition, int line) {
	fprintf(stderr, "FAIL: rank %d, line %d: %s\n", rank, line, condition);
	MPI_Abort(WORLD, 1);
	exit(1);
}

// These lie on both sides of the provider's limits.
static const int sizes[] = {0, 1, 128, 129, 16352, 16353, 65536, 65537, 1000003};

static uint8_t byte_at(size_t i, int seed) { return (uint8_t)(i * 7 + (i >> 8) + (i >> 24) + seed); }

static uint8_t *filled(size_t size, int seed) {
	uint8_t *bytes = malloc(size + 1);
	CHECK(bytes);
	for (size_t i = 0; i < size; i++) bytes[i] = byte_at(i, seed);
	return bytes;
}

static void check_bytes(const uint8_t *bytes, size_t size, int seed) {
	size_t i = 0;
	while (i < size && bytes[i] == byte_at(i, seed)) i++;
	CHECK(i == size);
}

static int count_of(const MPI_Status *status) {
	int count;
	MPI_Get_count(status, MPI_BYTE, &count);
	return count;
}

static int class_of(int error) {
	int class;
	MPI_Error_class(error, &class);
	return class;
}

typedef int start_send(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

// pass sends a message to one rank and gets one from another. With early, the receive is posted first.
static void pass(start_send *send, int size, int to, int from, bool early) {
	uint8_t *out = filled(size, rank), *in = filled(size, -1);
	MPI_Request requests[2];
	MPI_Status statuses[2];
	if (early) {
		MPI_Irecv(in, size, MPI_BYTE, from, 1, WORLD, &requests[0]);
		MPI_Barrier(WORLD);
	}
	send(out, size, MPI_BYTE, to, 1, WORLD, &requests[1]);
	if (!early) {
		MPI_Probe(from, 1, WORLD, &statuses[0]);
		CHECK(count_of(&statuses[0]) == size);
		MPI_Irecv(in, size, MPI_BYTE, from, 1, WORLD, &requests[0]);
	}
	MPI_Waitall(2, requests, statuses);
	CHECK(count_of(&statuses[0]) == size && statuses[0].MPI_SOURCE == from);
	check_bytes(in, size, from);
	free(out);
	free(in);
}

static void modes(void) {
	int room = 8 << 20;
	void *buffer = malloc(room);
	MPI_Buffer_attach(buffer, room);
	start_send *sends[] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend};
	for (size_t mode = 0; mode < COUNT(sends); mode++) {
		for (size_t i = 0; i < COUNT(sizes); i++) {
			for (int early = sends[mode] == MPI_Irsend; early < 2; early++) {
				pass(sends[mode], sizes[i], next, previous, early);
				pass(sends[mode], sizes[i], rank, rank, early);
			}
		}
	}
	MPI_Buffer_detach(&buffer, &room);
	free(buffer);
}

static void synchronous_send_waits(void) {
	MPI_Request request;
	int done, value;
	MPI_Issend(&rank, 1, MPI_INT, next, 2, WORLD, &request);
	MPI_Probe(previous, 2, WORLD, MPI_STATUS_IGNORE);
	MPI_Barrier(WORLD);
	MPI_Test(&request, &done, MPI_STATUS_IGNORE);
	CHECK(!done);
	MPI_Barrier(WORLD);
	MPI_Recv(&value, 1, MPI_INT, previous, 2, WORLD, MPI_STATUS_IGNORE);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	CHECK(value == previous);
}

// Each sender's messages, short and long, must match in the order in which they were sent.
static void wildcards(void) {
	MPI_Request requests[COUNT(sizes)];
	uint8_t *out = filled(sizes[COUNT(sizes) - 1], rank), *in = filled(sizes[COUNT(sizes) - 1], -1);
	for (size_t i = 0; i < COUNT(sizes); i++) MPI_Isend(out, sizes[i * 4 % COUNT(sizes)], MPI_BYTE, 0, i, WORLD, &requests[i]);
	int *seen = calloc(ranks, sizeof *seen);
	for (size_t left = rank == 0 ? ranks * COUNT(sizes) : 0; left > 0; left--) {
		MPI_Status status;
		MPI_Recv(in, sizes[COUNT(sizes) - 1], MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
		CHECK(status.MPI_TAG == seen[status.MPI_SOURCE]++ && count_of(&status) == sizes[status.MPI_TAG * 4 % COUNT(sizes)]);
		check_bytes(in, count_of(&status), status.MPI_SOURCE);
	}
	MPI_Waitall(COUNT(sizes), requests, MPI_STATUSES_IGNORE);
	free(seen);
	free(out);
	free(in);
}

static void matched_probes(void) {
	int found;
	MPI_Iprobe(MPI_ANY_SOURCE, 99, WORLD, &found, MPI_STATUS_IGNORE);
	CHECK(!found);
	for (size_t i = 0; i < COUNT(sizes); i++) {
		uint8_t *first = filled(sizes[i], 1), *second = filled(sizes[i], 2), *in = filled(sizes[i], -1);
		MPI_Request requests[2];
		MPI_Message message;
		MPI_Status status;
		MPI_Isend(first, sizes[i], MPI_BYTE, next, 3, WORLD, &requests[0]);
		MPI_Isend(second, sizes[i], MPI_BYTE, next, 3, WORLD, &requests[1]);
		MPI_Mprobe(MPI_ANY_SOURCE, 3, WORLD, &message, &status);
		CHECK(count_of(&status) == sizes[i] && status.MPI_SOURCE == previous);
		MPI_Recv(in, sizes[i], MPI_BYTE, previous, 3, WORLD, MPI_STATUS_IGNORE);
		check_bytes(in, sizes[i], 2);
		MPI_Mrecv(in, sizes[i], MPI_BYTE, &message, MPI_STATUS_IGNORE);
		check_bytes(in, sizes[i], 1);
		MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
		free(first);
		free(second);
		free(in);
	}
}

static void cancel(void) {
	int unused = -1, value, cancelled;
	MPI_Request request;
	MPI_Status status;
	MPI_Irecv(&unused, 1, MPI_INT, previous, 4, WORLD, &request);
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &cancelled);
	MPI_Barrier(WORLD);
	MPI_Sendrecv(&rank, 1, MPI_INT, next, 4, &value, 1, MPI_INT, previous, 4, WORLD, MPI_STATUS_IGNORE);
	CHECK(cancelled && unused == -1 && value == previous);
}

static void truncation(void) {
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	for (size_t i = 2; i < COUNT(sizes); i++) {
		int room = sizes[i] / 2;
		uint8_t *out = filled(sizes[i], 1), *in = filled(sizes[i], -1);
		MPI_Request request;
		MPI_Isend(out, sizes[i], MPI_BYTE, next, 5, WORLD, &request);
		CHECK(class_of(MPI_Recv(in, room, MPI_BYTE, previous, 5, WORLD, MPI_STATUS_IGNORE)) == MPI_ERR_TRUNCATE);
		CHECK(in[room] == byte_at(room, -1) && MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
		free(out);
		free(in);
	}
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void derived_types(void) {
	for (int n = 3; n < 200000; n *= 37) {
		int *out = calloc(3 * n, sizeof *out), *in = calloc(2 * n, sizeof *in);
		MPI_Datatype thirds, halves;
		MPI_Type_vector(n, 1, 3, MPI_INT, &thirds);
		MPI_Type_vector(n, 1, 2, MPI_INT, &halves);
		MPI_Type_commit(&thirds);
		MPI_Type_commit(&halves);
		for (int i = 0; i < 3 * n; i++) out[i] = i + rank;
		MPI_Sendrecv(out, 1, thirds, next, 6, in, 1, halves, previous, 6, WORLD, MPI_STATUS_IGNORE);
		for (int i = 0; i < n; i++) CHECK(in[2 * i] == 3 * i + previous && in[2 * i + 1] == 0);
		MPI_Type_free(&thirds);
		MPI_Type_free(&halves);
		free(out);
		free(in);
	}
}

static void collectives(void) {
	for (int n = 1; n < 200000; n *= 300) {
		int *out = calloc(n * ranks, sizeof *out), *in = calloc(n * ranks, sizeof *in);
		for (int i = 0; i < n * ranks; i++) out[i] = i + rank;
		MPI_Allreduce(out, in, n, MPI_INT, MPI_SUM, WORLD);
		for (int i = 0; i < n; i++) CHECK(in[i] == i * ranks + ranks * (ranks - 1) / 2);
		MPI_Alltoall(out, n, MPI_INT, in, n, MPI_INT, WORLD);
		for (int i = 0; i < n * ranks; i++) CHECK(in[i] == rank * n + i % n + i / n);
		MPI_Request request;
		MPI_Ibcast(out, n, MPI_INT, 1, WORLD, &request);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		for (int i = 0; i < n; i++) CHECK(out[i] == i + 1);
		free(out);
		free(in);
	}
}

static void windows(void) {
	enum { SIZE = 3000000, ROUNDS = 20 };
	uint8_t *exposed = filled(SIZE, -1), *out = filled(SIZE, rank), *in = filled(SIZE, -1);
	MPI_Win win;
	MPI_Win_create(exposed, SIZE, 1, MPI_INFO_NULL, WORLD, &win);
	MPI_Win_fence(0, win);
	MPI_Put(out, SIZE, MPI_BYTE, next, 0, SIZE, MPI_BYTE, win);
	MPI_Win_fence(0, win);
	check_bytes(exposed, SIZE, previous);
	MPI_Get(in, SIZE, MPI_BYTE, next, 0, SIZE, MPI_BYTE, win);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
	check_bytes(in, SIZE, rank);
	MPI_Win_free(&win);

	long counter = 0, one = 1, before;
	MPI_Win_create(&counter, sizeof counter, 1, MPI_INFO_NULL, WORLD, &win);
	for (int i = 0; i < ROUNDS; i++) {
		MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
		MPI_Fetch_and_op(&one, &before, MPI_LONG, 0, 0, MPI_SUM, win);
		MPI_Win_unlock(0, win);
	}
	MPI_Win_free(&win);
	CHECK(counter == (rank == 0 ? ROUNDS * ranks : 0));
	free(exposed);
	free(out);
	free(in);
}

static void *exchange_on_own_tag(void *argument) {
	int tag = (int)(intptr_t)argument;
	for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
		int size = sizes[i % COUNT(sizes)];
		uint8_t *out = filled(size, tag + rank), *in = filled(size, -1);
		MPI_Sendrecv(out, size, MPI_BYTE, next, tag, in, size, MPI_BYTE, previous, tag, WORLD, MPI_STATUS_IGNORE);
		check_bytes(in, size, tag + previous);
		free(out);
		free(in);
	}
	return NULL;
}

static void threads(void) {
	int level;
	MPI_Query_thread(&level);
	CHECK(level == MPI_THREAD_MULTIPLE);
	pthread_t all[3];
	for (size_t i = 0; i < COUNT(all); i++) CHECK(pthread_create(&all[i], NULL, exchange_on_own_tag, (void *)(100 + 10 * i)) == 0);
	for (size_t i = 0; i < COUNT(all); i++) pthread_join(all[i], NULL);
}

static long peak_kib(void) {
	struct rusage usage;
	getrusage(RUSAGE_SELF, &usage);
	return usage.ru_maxrss;
}

// Rank 0 is sent far more than it may hold, and takes the last message first.
static void flood(void) {
	enum { MESSAGES = 20000, SIZE = 16000, MOST_KIB = 64 << 10 };
	uint8_t *bytes = filled(SIZE, 1);
	if (rank == 0) {
		long before = peak_kib();
		MPI_Recv(NULL, 0, MPI_BYTE, 1, 8, WORLD, MPI_STATUS_IGNORE);
		CHECK(peak_kib() - before < MOST_KIB);
		for (int i = 0; i < MESSAGES; i++) MPI_Recv(bytes, SIZE, MPI_BYTE, 1, 7, WORLD, MPI_STATUS_IGNORE);
		check_bytes(bytes, SIZE, 1);
	} else if (rank == 1) {
		static MPI_Request requests[MESSAGES + 1];
		for (int i = 0; i < MESSAGES; i++) MPI_Isend(bytes, SIZE, MPI_BYTE, 0, 7, WORLD, &requests[i]);
		MPI_Isend(NULL, 0, MPI_BYTE, 0, 8, WORLD, &requests[MESSAGES]);
		for (int i = 0; i <= MESSAGES; i++) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
	}
	free(bytes);
}

static void huge(void) {
	const int count = (1 << 28) + 5;
	const size_t size = count * sizeof(uint64_t);
	if (rank > 1) return;
	uint8_t *bytes = filled(size, rank);
	if (rank == 0)
		MPI_Recv(bytes, count, MPI_UINT64_T, 1, 9, WORLD, MPI_STATUS_IGNORE);
	else
		MPI_Send(bytes, count, MPI_UINT64_T, 0, 9, WORLD);
	check_bytes(bytes, size, 1);
	free(bytes);
}

// The last rank dies. The others print their error, and leave without MPI_Finalize, which would need it.
static void killed(void) {
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	int victim = ranks - 1, value = 0;
	if (rank == victim) {
		for (int i = 0; i < victim; i++) MPI_Recv(&value, 1, MPI_INT, i, 10, WORLD, MPI_STATUS_IGNORE);
		raise(SIGKILL);
	}
	int error = MPI_Sendrecv(&rank, 1, MPI_INT, victim, 10, &value, 1, MPI_INT, victim, 10, WORLD, MPI_STATUS_IGNORE);
	printf("rank %d got %s\n", rank, error == MPI_SUCCESS ? "no error" : "an error");
	fflush(stdout);
	sleep(1); // or the launcher might end the others before they have printed
	_exit(0);
}

// Rank 1 makes no MPI call but short sends, and more of them than it has credit for at first. Rank 0
// confirms each batch through the FIFO that $MPI_TEST_FIFO names.
static void only_sends(void) {
	enum { BATCHES = 20, BATCH = 500 };
	int fifo = open(getenv("MPI_TEST_FIFO"), O_RDWR);
	char token = 0;
	for (int i = 0, value; rank < 2 && i < BATCHES * BATCH; i++) {
		if (rank == 0) {
			MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 11, WORLD, MPI_STATUS_IGNORE);
			CHECK(value == i && (i % BATCH > 0 || write(fifo, &token, 1) == 1));
		} else {
			MPI_Send(&i, 1, MPI_INT, 0, 11, WORLD);
			CHECK(i % BATCH > 0 || read(fifo, &token, 1) == 1);
		}
	}
	close(fifo);
}

// Rank 1 ends as soon as its sends have completed, while rank 0 is slow to take them.
static void early_end(void) {
	enum { MESSAGES = 100, SIZE = 60000 };
	uint8_t *out = filled(SIZE, 1), *in = filled(SIZE, -1);
	for (int i = 0; i < MESSAGES; i++) {
		if (rank == 1) MPI_Send(out, SIZE, MPI_BYTE, 0, 12, WORLD);
		if (rank != 0) continue;
		usleep(5000);
		MPI_Recv(in, SIZE, MPI_BYTE, 1, 12, WORLD, MPI_STATUS_IGNORE);
		check_bytes(in, SIZE, 1);
	}
	if (rank == 0) puts("ok   early_end");
	exit(MPI_Finalize());
}

// This goes on until the file named by $MPI_TEST_STOP exists, and is for pulling a cable meanwhile.
static void until_stopped(void) {
	for (int round = 0, stop = 0; !stop; round++) {
		pass(MPI_Isend, sizes[round % COUNT(sizes)], next, previous, round % 2);
		if (round == 0 && rank == 0) puts("running"), fflush(stdout);
		stop = access(getenv("MPI_TEST_STOP"), F_OK) == 0;
		MPI_Bcast(&stop, 1, MPI_INT, 0, WORLD);
	}
}

#define CASE(function, quick) {#function, function, quick}
static const struct {
	const char *name;
	void (*run)(void);
	bool quick;
} cases[] = {
	CASE(flood, true),       CASE(modes, true),   CASE(synchronous_send_waits, true),
	CASE(wildcards, true),   CASE(cancel, true),  CASE(matched_probes, true),
	CASE(truncation, true),  CASE(windows, true), CASE(derived_types, true),
	CASE(collectives, true), CASE(threads, false), CASE(huge, false),
	CASE(killed, false),     CASE(until_stopped, false),
	CASE(only_sends, false), CASE(early_end, false),
};

int main(int argc, char **argv) {
	int level, ran = 0;
	bool threaded = argc > 1 && strcmp(argv[1], "threads") == 0; // Open MPI 4 has no windows then
	MPI_Init_thread(&argc, &argv, threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	next = (rank + 1) % ranks;
	previous = (rank + ranks - 1) % ranks;
	CHECK(ranks > 1);
	for (size_t i = 0; i < COUNT(cases); i++) {
		bool wanted = argc == 1 && cases[i].quick;
		for (int arg = 1; arg < argc; arg++) wanted |= strcmp(argv[arg], cases[i].name) == 0;
		if (!wanted) continue;
		cases[i].run();
		MPI_Barrier(WORLD);
		ran++;
		if (rank == 0) printf("ok   %s\n", cases[i].name), fflush(stdout);
	}
	CHECK(ran > 0 && ran >= argc - 1);
	return MPI_Finalize();
}
