/* The C interface. With no argument it tries every call, on three ranks. */
#include <coppice.h>
#include <math.h>
#include <string.h>

#include "check.h"

#define OK(call)                                                           \
  do {                                                                     \
    if ((call) != COPPICE_OK) {                                            \
      fprintf(stderr, "line %d: %s\n", __LINE__, coppice_error_message()); \
      exit(1);                                                             \
    }                                                                      \
  } while (0)
#define REFUSED(call, words) \
  CHECK((call) == COPPICE_INVALID_ARGUMENT && strstr(coppice_error_message(), words))
#define HOLDS(array, ...) \
  CHECK(memcmp(array, (int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__})) == 0)

/* Makes a call in the blocking form, or through a request. */
#define RUN(name, ...)                                                            \
  do {                                                                            \
    coppice_request* request = NULL;                                              \
    OK(coppice_##name(comm, __VA_ARGS__, options, is_started ? &request : NULL)); \
    CHECK((request != NULL) == is_started);                                       \
    OK(coppice_wait(&request, NULL));                                             \
  } while (0)

static coppice_comm* comm;
static int rank;

static void even_calls(const coppice_options* options, int is_started) {
  const int32_t in[3] = {rank, 10 + rank, 20 + rank};
  int32_t out[3] = {rank};
  RUN(broadcast, out, 1, COPPICE_INT32, 2);
  HOLDS(out, 2);
  out[0] = rank;
  if (rank != 0) RUN(multicast, out, 1, COPPICE_INT32, 1, (int[]){2}, 1);
  HOLDS(out, rank != 0);
  RUN(scatter, rank == 1 ? in : NULL, out, 1, COPPICE_INT32, 1);
  HOLDS(out, 1 + 10 * rank);
  RUN(gather, in + 1, rank == 1 ? out : NULL, 1, COPPICE_INT32, 1);
  if (rank == 1) HOLDS(out, 10, 11, 12);
  RUN(allgather, in, out, 1, COPPICE_RECORD(sizeof *in));
  HOLDS(out, 0, 1, 2);
  RUN(alltoall, in, out, 1, COPPICE_INT32);
  HOLDS(out, 10 * rank, 10 * rank + 1, 10 * rank + 2);
  RUN(alltoall, out, out, 1, COPPICE_INT32);
  HOLDS(out, rank, 10 + rank, 20 + rank);
  RUN(reduce, in, rank == 2 ? out : NULL, 3, COPPICE_INT32, COPPICE_MAXIMUM, 2);
  if (rank == 2) HOLDS(out, 2, 12, 22);
  RUN(allreduce, in, out, 3, COPPICE_INT32, COPPICE_SUM);
  HOLDS(out, 3, 33, 63);
  RUN(inclusive_scan, in + 1, out, 1, COPPICE_INT32, COPPICE_SUM);
  HOLDS(out, 10 * (rank + 1) + rank * (rank + 1) / 2);
  RUN(exclusive_scan, in + 1, rank == 0 ? NULL : out, 1, COPPICE_INT32, COPPICE_PRODUCT);
  if (rank > 0) HOLDS(out, rank == 1 ? 10 : 110);
  RUN(reduce_scatter, in, out, 1, COPPICE_INT32, COPPICE_SUM);
  HOLDS(out, 3 + 30 * rank);
  RUN(allreduce, NULL, NULL, 0, COPPICE_FLOAT16, COPPICE_SUM);
  double mean = rank;
  RUN(allreduce, &mean, &mean, 1, COPPICE_FLOAT64, COPPICE_AVERAGE);
  CHECK(mean == 1);
}

static void uneven_calls(const coppice_options* options, int is_started) {
  const size_t counts[] = {2, 0, 1}, places[] = {2, 9, 0}, ones[] = {1, 1, 1}, back[] = {2, 1, 0};
  const size_t* const known = rank == 2 || options ? counts : NULL;
  const int32_t in[4] = {rank, 10 + rank, 20 + rank, 30 + rank};
  int32_t out[4] = {-1, -1, -1, -1};
  RUN(gatherv, in, counts[rank], out, known, places, COPPICE_INT32, 2);
  if (rank == 2) HOLDS(out, 2, -1, 0, 10);
  RUN(allgatherv, in + 1, out, counts, places, COPPICE_INT32);
  HOLDS(out, 12, -1, 10, 20);
  RUN(scatterv, in, known, NULL, out, counts[rank], COPPICE_INT32, 2);
  HOLDS(out, (int32_t[]){2, 12, 22}[rank], rank == 0 ? 12 : -1);
  RUN(alltoallv, in, ones, NULL, out, ones, back, COPPICE_INT32);
  HOLDS(out, 10 * rank + 2, 10 * rank + 1, 10 * rank);
  RUN(reduce_scatterv, in, out, counts, places, COPPICE_INT32, COPPICE_SUM);
  if (rank == 0) HOLDS(out, 63, 93);
  if (rank == 2) HOLDS(out, 3);
}

struct digits {
  int32_t value, scale;
};

static void append(const void* left, const void* right, void* out, size_t count, void* context) {
  const struct digits *a = left, *b = right;
  CHECK(context == &rank && ((uintptr_t)a | (uintptr_t)b | (uintptr_t)out) % 4 == 0);
  for (size_t i = 0; i < count; ++i) {
    ((struct digits*)out)[i] =
        (struct digits){a[i].value * b[i].scale + b[i].value, a[i].scale * b[i].scale};
  }
}

static void own_operator(void) {
  coppice_op op;
  coppice_request* request;
  struct digits all[2] = {{rank + 1, 10}, {7 - rank, 10}};
  OK(coppice_op_create(append, &rank, 0, &op));
  OK(coppice_allreduce(comm, all, all, 2, COPPICE_RECORD(sizeof *all), op, NULL, &request));
  OK(coppice_op_free(op));
  for (int has_ended = 0; !has_ended;) OK(coppice_test(&request, &has_ended, NULL));
  CHECK(!request && all[0].value == 123 && all[1].value == 765);
  REFUSED(coppice_allreduce(comm, all, all, 2, COPPICE_INT64, op, NULL, NULL), "was freed");
  REFUSED(coppice_op_free(op), "was freed");
}

static void messages(void) {
  const int next = (rank + 1) % 3, previous = (rank + 2) % 3;
  const coppice_options tagged = {.key = 7}, any = {.key = COPPICE_ANY_KEY};
  int32_t in[2] = {rank, 5}, out[4];
  coppice_status status, statuses[2];
  coppice_request* requests[2];
  int answer;
  OK(coppice_probe(comm, previous, &answer, &status, &(coppice_options){.key = 9}));
  CHECK(!answer && status.rank == COPPICE_ANY_RANK);
  OK(coppice_send(comm, in, 2, COPPICE_INT32, next, &tagged, &requests[0]));
  OK(coppice_probe(comm, COPPICE_ANY_RANK, NULL, &status, &any));
  CHECK(status.rank == previous && status.key == 7 && status.bytes == 8);
  OK(coppice_receive(comm, out, 4, COPPICE_INT32, COPPICE_ANY_RANK, NULL, &tagged, &requests[1]));
  OK(coppice_wait_all(requests, 2, statuses));
  CHECK(!requests[0] && !requests[1] && statuses[1].rank == previous && statuses[1].bytes == 8);
  HOLDS(out, previous, 5);
  OK(coppice_barrier(comm, NULL, NULL));

  OK(coppice_send_receive(comm, in, 1, previous, out, 4, next, COPPICE_INT32, &status, NULL));
  CHECK(status.rank == next && status.bytes == 4 && out[0] == next);

  OK(coppice_receive(comm, out, 1, COPPICE_INT32, next, NULL, &tagged, &requests[0]));
  OK(coppice_wait_any(requests, 2, 0.001, &answer, NULL));
  CHECK(answer == -1);
  OK(coppice_barrier(comm, NULL, &requests[1]));
  OK(coppice_wait_any(requests, 2, INFINITY, &answer, NULL));
  CHECK(answer == 1 && requests[0] && !requests[1]);
  OK(coppice_withdraw(&requests[0], &answer));
  CHECK(answer && !requests[0]);
  const coppice_options brief = {.timeout = 0.001};
  CHECK(coppice_receive(comm, out, 1, COPPICE_INT32, next, NULL, &brief, NULL) ==
        COPPICE_TIMED_OUT);
  OK(coppice_failure(comm));
}

static void bad_arguments(void) {
  float x[3];
  coppice_comm* none = NULL;
  REFUSED(coppice_barrier(NULL, NULL, NULL), "communicator is null");
  REFUSED(coppice_broadcast(comm, NULL, 1, COPPICE_BYTE, 0, NULL, NULL), "is null");
  REFUSED(coppice_broadcast(comm, x, SIZE_MAX, COPPICE_FLOAT32, 0, NULL, NULL), "2^62");
  REFUSED(coppice_broadcast(comm, x, 1, COPPICE_FLOAT32, 3, NULL, NULL), "root 3");
  REFUSED(coppice_allreduce(comm, x, x, 1, COPPICE_SUM, COPPICE_FLOAT32, NULL, NULL), "type");
  REFUSED(coppice_allreduce(comm, x, x, 1, COPPICE_FLOAT32, COPPICE_BIT_OR, NULL, NULL), "defined");
  REFUSED(coppice_allreduce(comm, x, x, 1, COPPICE_RECORD(4), COPPICE_SUM, NULL, NULL), "records");
  REFUSED(coppice_allgatherv(comm, x, x, NULL, NULL, COPPICE_BYTE, NULL, NULL), "counts");
  REFUSED(coppice_barrier(comm, &(coppice_options){.timeout = NAN}, NULL), "timeout");
  REFUSED(coppice_op_create(NULL, NULL, 0, &rank), "function");
  REFUSED(coppice_group(comm, NULL, 2, 0, &none), "list");
  REFUSED(coppice_shrink(comm, 5, &none), "quorum");
  REFUSED(coppice_wait(NULL, NULL), "null");
  REFUSED(coppice_connect(&(coppice_connect_options){.rank = 1}, &none), "size");
  CHECK(!none && coppice_rank(none) == -1 && coppice_close(&none) == COPPICE_OK);
  CHECK(strcmp(coppice_error_name(COPPICE_TIMED_OUT), "timed out") == 0);
  OK(coppice_barrier(comm, NULL, NULL));
}

static void groups(void) {
  coppice_comm* group;
  int32_t value = rank;
  OK(coppice_split(comm, rank % 2, -rank, &group));
  OK(coppice_broadcast(group, &value, 1, COPPICE_INT32, 0, NULL, NULL));
  CHECK(value == 2 - rank % 2 && coppice_job_rank(group, 0) == coppice_job_rank(comm, value));
  OK(coppice_close(&group));

  /* A call that only one rank refuses must not let the others meet its next one. */
  OK(coppice_group(comm, (int[]){2, 1, 0}, 3, 0, &group));
  if (rank == 0)
    REFUSED(coppice_allreduce(group, NULL, NULL, 1, COPPICE_INT32, COPPICE_SUM, NULL, NULL),
            "null");
  CHECK(coppice_allreduce(group, &value, &value, 1, COPPICE_INT32, COPPICE_SUM, NULL, NULL) != 0);
  coppice_close(&group);
}

static void replace_by(coppice_comm* next) {
  coppice_close(&comm);
  comm = next;
}

/* Rank 2 dies, and the others let a new one in. */
static void recover(void) {
  coppice_comm* next;
  coppice_barrier(comm, NULL, NULL); /* so that all have connected */
  if (rank == 2) _Exit(0);
  CHECK(coppice_barrier(comm, NULL, NULL) == COPPICE_PEER_FAILED && coppice_error_rank() == 2);
  uint32_t flags = 4U | 1U << rank;
  OK(coppice_agree(comm, COPPICE_QUORUM_MAJORITY, &flags));
  CHECK(flags == 4 && coppice_loss_of(comm, 2) == COPPICE_PEER_FAILED);
  OK(coppice_shrink(comm, COPPICE_QUORUM_MAJORITY, &next));
  replace_by(next);
  CHECK(coppice_size(comm) == 2);
  if (rank == 0) puts("shrunk"), fflush(stdout);
  while (coppice_size(comm) < 3) {
    OK(coppice_grow(comm, COPPICE_QUORUM_MAJORITY, &next));
    replace_by(next);
  }
}

int main(int argc, char** argv) {
  const char* const role = argc > 1 ? argv[1] : "";
  OK(coppice_connect(&(coppice_connect_options){.join = strcmp(role, "join") == 0}, &comm));
  rank = coppice_rank(comm);
  if (strcmp(role, "recover") == 0) recover();
  CHECK(coppice_size(comm) == 3);
  for (int is_started = 0; is_started < 2; ++is_started) {
    even_calls(is_started ? &(coppice_options){.key = 3, .timeout = INFINITY} : NULL, is_started);
    uneven_calls(NULL, is_started);
    uneven_calls(&(coppice_options){.shared_counts = 1}, is_started);
  }
  own_operator();
  messages();
  bad_arguments();
  groups();
  OK(coppice_close(&comm));
  return 0;
}
