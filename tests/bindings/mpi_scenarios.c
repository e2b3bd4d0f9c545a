/* MPI programs that could go wrong under the layer, though their collectives are plain. */
#define _POSIX_C_SOURCE 200809L
#include <mpi.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

static int rank, size;

static int sum_over(MPI_Comm comm, int value) {
  CHECK(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS);
  return value;
}

/* Rank 1 comes to the collective only once it has what rank 0 left pending. */
static void pending(void) {
  enum { bytes = 16 << 20 };
  char* const data = calloc(bytes, 1);
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 0) MPI_Isend(memset(data, 7, bytes), bytes, MPI_CHAR, 1, 0, MPI_COMM_WORLD, &request);
  if (rank == 1) MPI_Recv(data, bytes, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(rank > 1 || data[bytes - 1] == 7);

  /* No call waits for long here, and the receive must still be matched. */
  if (rank == 0) MPI_Irecv(data, bytes, MPI_CHAR, 1, 0, MPI_COMM_WORLD, &request);
  if (rank == 1) MPI_Issend(data, bytes, MPI_CHAR, 0, 0, MPI_COMM_WORLD, &request);
  for (int done = 0; sum_over(MPI_COMM_WORLD, done) == 0;) {
    if (rank == 1) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  }
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  free(data);
}

/* Rank 1 writes to rank 0's window, while rank 0 is in the barrier. */
static void one_sided(void) {
  int* const cell = calloc(1, sizeof *cell); /* MPICH 4.0 itself needs it aligned so */
  MPI_Win window;
  MPI_Win_create(cell, sizeof *cell, sizeof *cell, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  if (rank == 1) {
    const int value = 7;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    MPI_Accumulate(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
    MPI_Win_unlock(0, window);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Win_free(&window);
  CHECK(*cell == (rank == 0 ? 7 : 0));
  free(cell);
}

/* Roots free their communicators while others may not have begun. Rank 0 then goes on to
   MPI_Finalize, and the others to a communicator that they have not used yet. */
static void leaving(void) {
  MPI_Comm made;
  for (int round = 0; round < 9; ++round) {
    int value = rank;
    MPI_Comm_dup(MPI_COMM_WORLD, &made);
    MPI_Bcast(&value, 1, MPI_INT, round % size, made);
    CHECK(value == round % size);
    MPI_Comm_free(&made);
  }
  MPI_Comm_split(MPI_COMM_WORLD, rank == 0, 0, &made);
  if (rank == 0) return;
  sleep(1);
  CHECK(sum_over(made, 1) == size - 1);
}

/* While rank 0 waits for longer than the timeout, rank 1 computes and rank 2 is in MPI_Recv. */
static void late(void) {
  if (rank == 1) sleep(7);
  if (rank == 1) MPI_Send(NULL, 0, MPI_INT, 2, 0, MPI_COMM_WORLD);
  if (rank == 2) MPI_Recv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  CHECK(sum_over(MPI_COMM_WORLD, 1) == size);
}

static MPI_Comm twins[2];
static MPI_Op adding;

static void add(void* left, void* right, int* count, MPI_Datatype* type) {
  (void)type;
  for (int i = 0; i < *count; ++i) ((int*)right)[i] += ((int*)left)[i];
}

static void* use_twin(void* twin) {
  const int which = (int)((MPI_Comm*)twin - twins);
  for (int round = 0; round < 50; ++round) {
    int value = 2 * round + which;
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, adding, twins[which]);
    CHECK(value == size * (2 * round + which));
  }
  return NULL;
}

static void threads(void) {
  pthread_t both[2];
  MPI_Op_create(add, 1, &adding);
  for (int i = 0; i < 2; ++i) MPI_Comm_dup(MPI_COMM_WORLD, &twins[i]);
  for (int i = 0; i < 2; ++i) pthread_create(&both[i], NULL, use_twin, &twins[(i + rank) % 2]);
  for (int i = 0; i < 2; ++i) pthread_join(both[i], NULL);
}

static int handled;

static void count_error(MPI_Comm* comm, int* code, ...) {
  (void)comm;
  handled += *code != MPI_SUCCESS;
}

static int class_of(int code) {
  int kind;
  MPI_Error_class(code, &kind);
  return kind;
}

static void errors(void) {
  MPI_Comm own;
  MPI_Errhandler handler;
  MPI_Comm_dup(MPI_COMM_WORLD, &own);
  MPI_Comm_create_errhandler(count_error, &handler);
  MPI_Comm_set_errhandler(own, handler);
  float in[4] = {0}, out[4];
  CHECK(class_of(MPI_Bcast(in, -1, MPI_FLOAT, 0, own)) == MPI_ERR_COUNT);
  CHECK(class_of(MPI_Bcast(in, 1, MPI_FLOAT, size, own)) == MPI_ERR_ROOT);
  CHECK(class_of(MPI_Bcast(in, 1, MPI_DATATYPE_NULL, 0, own)) == MPI_ERR_TYPE);
  CHECK(class_of(MPI_Allreduce(in, out, 1, MPI_FLOAT, MPI_BAND, own)) == MPI_ERR_OP);
  CHECK(sum_over(own, 1) == size);
  CHECK(MPI_Allreduce(in, out, 1 + rank, MPI_FLOAT, MPI_SUM, own) == MPI_ERR_OTHER);
  CHECK(handled == 5);
  CHECK(sum_over(MPI_COMM_WORLD, 1) == size);
}

static int last_call(MPI_Comm self, int keyval, void* value, void* unused) {
  (void)self, (void)keyval, (void)value, (void)unused;
  CHECK(sum_over(MPI_COMM_WORLD, 1) == size);
  return MPI_SUCCESS;
}

/* Rank 0 makes the last collective inside MPI_Finalize, as libraries do. */
static void finalizing(void) {
  int keyval;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, last_call, &keyval, NULL);
  rank == 0 ? MPI_Comm_set_attr(MPI_COMM_SELF, keyval, NULL) : last_call(MPI_COMM_SELF, 0, 0, 0);
}

static void finish(void) {
  MPI_Finalize();
  if (rank == 0) puts("finished");
}

/* It was registered before MPI_Init, so it runs after the layer's own exit handler. */
static void finish_at_exit(void) {
  pending();
  finish();
}

int main(int argc, char** argv) {
  const int required = strcmp(argv[1], "threads") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED;
  const int is_deferred = strcmp(argv[1], "atexit") == 0;
  if (is_deferred) atexit(finish_at_exit);
  int provided, queried;
  MPI_Init_thread(&argc, &argv, required, &provided);
  MPI_Query_thread(&queried);
  CHECK(provided == required && queried == required);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (int i = 1; i < argc; ++i) {
    if (strcmp(argv[i], "pending") == 0) pending();
    if (strcmp(argv[i], "one_sided") == 0) one_sided();
    if (strcmp(argv[i], "leaving") == 0) leaving();
    if (strcmp(argv[i], "late") == 0) late();
    if (strcmp(argv[i], "threads") == 0) threads();
    if (strcmp(argv[i], "errors") == 0) errors();
    if (strcmp(argv[i], "finalizing") == 0) finalizing();
    if (strcmp(argv[i], "abort") == 0) rank == 1 ? MPI_Abort(MPI_COMM_WORLD, 9) : pause();
    if (strcmp(argv[i], "exit") == 0 && rank == 1) exit(9);
  }
  if (!is_deferred) finish();
  return 0;
}
