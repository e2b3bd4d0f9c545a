/* coppice for C99, and for any language that can call C. docs/reference/c.md is its manual.
 *
 * Unless it says otherwise, a function returns COPPICE_OK or the code of an error. */
#ifndef COPPICE_H
#define COPPICE_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

enum {
  COPPICE_OK = 0,
  COPPICE_INVALID_ARGUMENT = 1,
  COPPICE_INVALID_ENVIRONMENT = 2,
  COPPICE_INVALID_NETWORK = 3,
  COPPICE_INVALID_SCHEDULE = 4,
  COPPICE_UNSUPPORTED = 5,
  COPPICE_SYSTEM = 6,
  COPPICE_PEER_FAILED = 7,
  COPPICE_TIMED_OUT = 8,
  COPPICE_MISMATCH = 9,
  COPPICE_PROTOCOL = 10,
  COPPICE_CLOSED = 11,
  COPPICE_CANCELLED = 12,
  COPPICE_NO_MEMORY = 100,
  COPPICE_EXCEPTION = 101 /* Any other C++ exception, such as a callback's. */
};

/* A few words for a code. The text is static. */
const char* coppice_error_name(int code);

/* The cause of this thread's last error, which is valid until its next, and the rank at fault or
 * -1. */
const char* coppice_error_message(void);
int coppice_error_rank(void);

/* ---- Types and operators ---- */

typedef int coppice_type;
enum {
  COPPICE_BOOL = 1,
  COPPICE_INT8 = 2,
  COPPICE_INT16 = 3,
  COPPICE_INT32 = 4,
  COPPICE_INT64 = 5,
  COPPICE_UINT8 = 6,
  COPPICE_UINT16 = 7,
  COPPICE_UINT32 = 8,
  COPPICE_UINT64 = 9,
  COPPICE_FLOAT16 = 10,
  COPPICE_BFLOAT16 = 11,
  COPPICE_FLOAT32 = 12,
  COPPICE_FLOAT64 = 13,
  COPPICE_COMPLEX64 = 14,
  COPPICE_COMPLEX128 = 15,
  COPPICE_BYTE = COPPICE_UINT8
};

/* Elements of any size in bytes. Only an operator of the program's own can reduce them. */
#define COPPICE_RECORD(size) (-(coppice_type)(size))

/* In bytes. It is 0 for a value that names no type. */
size_t coppice_type_size(coppice_type type);

typedef int coppice_op;
enum {
  COPPICE_SUM = 101,
  COPPICE_PRODUCT = 102,
  COPPICE_MINIMUM = 103,
  COPPICE_MAXIMUM = 104,
  COPPICE_AVERAGE = 105,
  COPPICE_BIT_AND = 106,
  COPPICE_BIT_OR = 107,
  COPPICE_BIT_XOR = 108,
  COPPICE_LOGICAL_AND = 109,
  COPPICE_LOGICAL_OR = 110
};

/* Combines `count` elements, one by one. `out` may be `left` or `right`. It must be associative,
 * and must not call the library. */
typedef void coppice_combine(const void* left, const void* right, void* out, size_t count,
                             void* context);

/* One that is not commutative is applied in rank order. Calls that have started keep a freed
 * operator, and so its context. */
int coppice_op_create(coppice_combine* combine, void* context, int commutative, coppice_op* op);
int coppice_op_free(coppice_op op);

/* ---- Jobs and groups ---- */

typedef struct coppice_comm coppice_comm;

/* What is 0 or null comes from the environment. Times are in seconds, and may be INFINITY. */
typedef struct coppice_connect_options {
  int rank; /* It counts only with a size. */
  int size;
  int join;
  int progress_thread;
  int checked;
  double timeout;
  double start_after;
  const char* address;
  const char* meeting_file;
  const char* job_name;
  const char* network_file;
  const char* place;
  const char* key;
  const char* transport;
  const char* network_interface;
  const char* ports;
  const char* trace_file;
  /* Fills `all` with every rank's `mine`, of `size` bytes each, and returns 0. */
  int (*allgather)(const void* mine, void* all, size_t size, void* context);
  /* Levels go from 0 for debugging to 3 for errors. It must not call the library. */
  void (*log)(int level, const char* line, void* context);
  void* context;
} coppice_connect_options;

/* `options` may be null. */
int coppice_connect(const coppice_connect_options* options, coppice_comm** comm);

/* Waits for its requests and says goodbye. It frees and clears the handle even if it fails. */
int coppice_close(coppice_comm** comm);

/* These return the number itself, or -1 after an error. */
int coppice_rank(const coppice_comm* comm);
int coppice_size(const coppice_comm* comm);
int coppice_job_rank(const coppice_comm* comm, int rank);
int coppice_job_size(const coppice_comm* comm);

/* All ranks call it. Those of one color form a group, in order of `order` and then of rank. */
int coppice_split(coppice_comm* comm, int color, int order, coppice_comm** group);

/* Only those ranks call it, each with the same list and key. */
int coppice_group(coppice_comm* comm, const int* ranks, size_t count, uint32_t key,
                  coppice_comm** group);

int coppice_poll(coppice_comm* comm);
int coppice_use_progress_thread(coppice_comm* comm, int on);

/* For an event loop: sleep until `descriptor` is readable or for `seconds`, and then poll. */
int coppice_arm(coppice_comm* comm, int* descriptor, double* seconds);

/* ---- Recovery ---- */

enum { COPPICE_QUORUM_MAJORITY = 0, COPPICE_QUORUM_NONE = 1 };

/* Replaces `flags` by the bitwise AND of the survivors' own. */
int coppice_agree(coppice_comm* comm, int quorum, uint32_t* flags);

/* Each gives a new handle, and the old one is still to be closed. */
int coppice_shrink(coppice_comm* comm, int quorum, coppice_comm** survivors);
int coppice_grow(coppice_comm* comm, int quorum, coppice_comm** grown);

int coppice_revoke(coppice_comm* comm);

/* These return the error that ended the communicator, and the one by which a rank was lost. */
int coppice_failure(const coppice_comm* comm);
int coppice_loss_of(const coppice_comm* comm, int rank);

/* ---- Calls ---- */

typedef struct coppice_request coppice_request;

/* All but the timeout must be the same at all ranks of a call. All zeros are the defaults. */
typedef struct coppice_options {
  uint32_t key; /* Calls meet in order among those of one key. It is a message's tag. */
  int reproducible;
  int sustained;
  int shared_counts; /* All ranks of a scatterv or gatherv give the counts, so it can be planned. */
  double timeout;    /* In seconds from now. */
} coppice_options;

/* Each call ends with `options`, which may be null, and `request`. If that is null the call waits.
 * Otherwise it starts, and its buffers are in use until the request has ended. */

int coppice_barrier(coppice_comm* comm, const coppice_options* options, coppice_request** request);

int coppice_broadcast(coppice_comm* comm, void* data, size_t count, coppice_type type, int root,
                      const coppice_options* options, coppice_request** request);

/* Only the root and the members need call. */
int coppice_multicast(coppice_comm* comm, void* data, size_t count, coppice_type type, int root,
                      const int* members, size_t member_count, const coppice_options* options,
                      coppice_request** request);

/* `count` is that of one rank's block. `all` counts only at the root, where there is one. */
int coppice_scatter(coppice_comm* comm, const void* all, void* mine, size_t count,
                    coppice_type type, int root, const coppice_options* options,
                    coppice_request** request);
int coppice_gather(coppice_comm* comm, const void* mine, void* all, size_t count, coppice_type type,
                   int root, const coppice_options* options, coppice_request** request);
int coppice_allgather(coppice_comm* comm, const void* mine, void* all, size_t count,
                      coppice_type type, const coppice_options* options, coppice_request** request);
int coppice_alltoall(coppice_comm* comm, const void* in, void* out, size_t count, coppice_type type,
                     const coppice_options* options, coppice_request** request);

/* Rank r's block has `counts[r]` elements, and begins at element `displacements[r]`. With null
 * displacements the blocks lie end to end. Only the root's counts are read, where there is one. */
int coppice_scatterv(coppice_comm* comm, const void* all, const size_t* counts,
                     const size_t* displacements, void* mine, size_t count, coppice_type type,
                     int root, const coppice_options* options, coppice_request** request);
int coppice_gatherv(coppice_comm* comm, const void* mine, size_t count, void* all,
                    const size_t* counts, const size_t* displacements, coppice_type type, int root,
                    const coppice_options* options, coppice_request** request);
int coppice_allgatherv(coppice_comm* comm, const void* mine, void* all, const size_t* counts,
                       const size_t* displacements, coppice_type type,
                       const coppice_options* options, coppice_request** request);
int coppice_alltoallv(coppice_comm* comm, const void* in, const size_t* in_counts,
                      const size_t* in_displacements, void* out, const size_t* out_counts,
                      const size_t* out_displacements, coppice_type type,
                      const coppice_options* options, coppice_request** request);

/* `out` may be `in`. It counts only at the root of a reduce, and not at rank 0 of an exclusive
 * scan. */
int coppice_reduce(coppice_comm* comm, const void* in, void* out, size_t count, coppice_type type,
                   coppice_op op, int root, const coppice_options* options,
                   coppice_request** request);
int coppice_allreduce(coppice_comm* comm, const void* in, void* out, size_t count,
                      coppice_type type, coppice_op op, const coppice_options* options,
                      coppice_request** request);
int coppice_inclusive_scan(coppice_comm* comm, const void* in, void* out, size_t count,
                           coppice_type type, coppice_op op, const coppice_options* options,
                           coppice_request** request);
int coppice_exclusive_scan(coppice_comm* comm, const void* in, void* out, size_t count,
                           coppice_type type, coppice_op op, const coppice_options* options,
                           coppice_request** request);

/* Rank r gets block r of the reduction. `count` is that of one block. */
int coppice_reduce_scatter(coppice_comm* comm, const void* in, void* out, size_t count,
                           coppice_type type, coppice_op op, const coppice_options* options,
                           coppice_request** request);
int coppice_reduce_scatterv(coppice_comm* comm, const void* in, void* out, const size_t* counts,
                            const size_t* displacements, coppice_type type, coppice_op op,
                            const coppice_options* options, coppice_request** request);

/* ---- Messages ---- */

#define COPPICE_ANY_RANK (-1)
#define COPPICE_ANY_KEY UINT32_MAX

/* Of a message. A pointer to one may always be null. */
typedef struct coppice_status {
  int rank; /* COPPICE_ANY_RANK if there is no message. */
  uint32_t key;
  size_t bytes;
} coppice_status;

int coppice_send(coppice_comm* comm, const void* data, size_t count, coppice_type type, int peer,
                 const coppice_options* options, coppice_request** request);

/* Takes a message of up to `count` elements. With a request, the status comes when that ends. */
int coppice_receive(coppice_comm* comm, void* data, size_t count, coppice_type type, int peer,
                    coppice_status* status, const coppice_options* options,
                    coppice_request** request);

int coppice_send_receive(coppice_comm* comm, const void* in, size_t in_count, int to, void* out,
                         size_t out_count, int from, coppice_type type, coppice_status* status,
                         const coppice_options* options);

/* Finds the message that a receive would take. If `found` is null, it waits for one. */
int coppice_probe(coppice_comm* comm, int peer, int* found, coppice_status* status,
                  const coppice_options* options);

/* ---- Requests ---- */

/* Once a request is seen to have ended, well or not, it is freed and its handle is cleared. A null
 * handle has ended. */
int coppice_wait(coppice_request** request, coppice_status* status);
int coppice_test(coppice_request** request, int* has_ended, coppice_status* status);

/* `index` is -1 if none has ended within `seconds`, which may be INFINITY, or if all are null. */
int coppice_wait_any(coppice_request** requests, int count, double seconds, int* index,
                     coppice_status* status);

/* All have ended on return. The error is that of the first which failed. */
int coppice_wait_all(coppice_request** requests, int count, coppice_status* statuses);

/* Ends a receive if nothing has matched it, and the communicator goes on. */
int coppice_withdraw(coppice_request** request, int* is_withdrawn);

/* Ends any call. Unless it had ended already, that ends its communicator at all ranks. */
int coppice_cancel(coppice_request** request);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*) */
#endif
