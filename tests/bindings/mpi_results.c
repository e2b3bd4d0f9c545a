/* Makes each collective as MPI_NAME, which the layer takes, and as PMPI_NAME, which is MPI's own.
   Both must leave the same bytes. Rank 0 prints how many calls the layer should have taken. */
#include <complex.h>
#include <mpi.h>
#include <stdbool.h>
#include <string.h>

#include "check.h"

enum { most_ranks = 4, margin = 64, long_count = 6000, room = 16 * most_ranks * (long_count + 8) };

static MPI_Comm comm;
static int rank, size, calls;
static struct arena {
  int in[room], out[room];
} start, ours, now;
static size_t used; /* of each half, in bytes */
static int *const in = now.in + margin, *const out = now.out + margin;

static void copy(struct arena* to, const struct arena* from) {
  memcpy(to->in, from->in, used);
  memcpy(to->out, from->out, used);
}

/* Only the first `compared` bytes of the output count. */
#define BOTH_UP_TO(compared, name, ...)                  \
  do {                                                   \
    copy(&now, &start);                                  \
    CHECK(MPI_##name(__VA_ARGS__, comm) == MPI_SUCCESS); \
    copy(&ours, &now);                                   \
    copy(&now, &start);                                  \
    PMPI_##name(__VA_ARGS__, comm);                      \
    CHECK(memcmp(ours.in, now.in, used) == 0);           \
    CHECK(memcmp(ours.out, now.out, compared) == 0);     \
    ++calls;                                             \
  } while (0)
#define BOTH(name, ...) BOTH_UP_TO(used, name, __VA_ARGS__)

static void prepare(int count) {
  used = sizeof(int) * 16 * most_ranks * (count + 8);
  for (size_t i = 0; i < used / sizeof(int); ++i) {
    start.in[i] = (int)((i * 7 + rank * 13) % 101);
    start.out[i] = (int)((i * 3 + rank * 5) % 103);
  }
}

static MPI_Datatype committed(MPI_Datatype type) {
  MPI_Type_commit(&type);
  return type;
}

/* Types of two ints: dense, with a gap, swapped with no gap, and starting before the buffer. */
static MPI_Datatype pair_type(int which) {
  static const int places[][2] = {{0, 1}, {0, 2}, {1, 0}, {-2, 1}};
  MPI_Datatype type;
  if (which % 4 == 0) {
    MPI_Type_contiguous(2, MPI_INT, &type);
  } else {
    MPI_Type_create_indexed_block(2, 1, places[which % 4], MPI_INT, &type);
  }
  return committed(type);
}

/* `from` has `per` elements for each one of `to`. */
static void move(int count, MPI_Datatype from, int per, MPI_Datatype to, bool in_place) {
  const int root = size - 1;
  const void* const mine = in_place ? MPI_IN_PLACE : in;
  const void* const mine_at_root = rank == root ? mine : in;
  void* const kept = in_place && rank == root ? MPI_IN_PLACE : out;
  prepare(count);
  BOTH(Bcast, out, count, to, root);
  BOTH(Gather, mine_at_root, count * per, from, out, count, to, root);
  BOTH(Scatter, in, count * per, from, kept, count, to, root);
  BOTH(Allgather, mine, count * per, from, out, count, to);
  BOTH(Alltoall, mine, count * per, from, out, count, to);

  /* Blocks lie backwards, with gaps. Rank 1's is empty. */
  int counts[most_ranks], places[most_ranks], sent[most_ranks], sent_places[most_ranks];
  for (int r = 0; r < size; ++r) {
    counts[r] = r == 1 ? 0 : count + r;
    places[r] = (size - 1 - r) * (count + size);
  }
  const int* const root_counts = rank == root ? counts : NULL;
  const int* const root_places = rank == root ? places : NULL;
  BOTH(Gatherv, mine_at_root, counts[rank] * per, from, out, root_counts, root_places, to, root);
  BOTH(Scatterv, in, root_counts, root_places, to, kept, counts[rank] * per, from, root);
  BOTH(Allgatherv, mine, counts[rank] * per, from, out, counts, places, to);

  MPI_Datatype from_types[most_ranks], to_types[most_ranks];
  for (int r = 0; r < size; ++r) {
    counts[r] = count + (r + rank) % 3;
    sent[r] = counts[r] * per;
    sent_places[r] = r * (count + size) * per;
    from_types[r] = from;
    to_types[r] = to;
  }
  BOTH(Alltoallv, mine, sent, sent_places, from, out, counts, places, to);
  for (int r = 0; r < size; ++r) places[r] *= 4 * sizeof(int);
  BOTH(Alltoallw, mine, sent, places, from_types, out, counts, places, to_types);
}

static void reduce(int count, MPI_Datatype type, MPI_Op op, bool in_place) {
  const void* const mine = in_place ? MPI_IN_PLACE : in;
  MPI_Aint lower, extent;
  MPI_Type_get_extent(type, &lower, &extent);
  int counts[most_ranks];
  for (int r = 0; r < size; ++r) counts[r] = r == 1 ? 0 : count + r;
  const size_t before = margin * sizeof(int) + lower;
  prepare(count);
  const int root = in_place ? 0 : 1; /* MPICH 4.0 itself crashes in place at any other */
  BOTH(Reduce, rank == root ? mine : in, out, count, type, op, root);
  BOTH(Allreduce, mine, out, count, type, op);
  BOTH(Scan, mine, out, count, type, op);
  BOTH_UP_TO(rank == 0 ? 0 : used, Exscan, mine, out, count, type, op);
  BOTH_UP_TO(before + count * extent, Reduce_scatter_block, mine, out, count, type, op);
  BOTH_UP_TO(before + counts[rank] * extent, Reduce_scatter, mine, out, counts, type, op);
}

/* Composes maps x -> a x + b, whose two numbers have a gap between them. It does not commute. */
static void compose(void* left, void* right, int* count, MPI_Datatype* type) {
  const unsigned* f = left;
  unsigned* g = right;
  (void)type;
  for (int i = 0; i < *count; ++i, f += 3, g += 3) {
    g[2] += g[0] * f[2];
    g[0] *= f[0];
  }
}

static void add(void* left, void* right, int* count, MPI_Datatype* type) {
  CHECK(*type == MPI_INT);
  for (int i = 0; i < *count; ++i) ((int*)right)[i] += ((int*)left)[i];
}

#define ON_NUMBERS(c_type, type, op, value)                             \
  do {                                                                  \
    c_type given[9], got[9], expected[9];                               \
    for (int i = 0; i < 9; ++i) given[i] = (c_type)(value);             \
    CHECK(MPI_Allreduce(given, got, 9, type, op, comm) == MPI_SUCCESS); \
    PMPI_Allreduce(given, expected, 9, type, op, comm);                 \
    for (int i = 0; i < 9; ++i) CHECK(got[i] == expected[i]);           \
    ++calls;                                                            \
  } while (0)

static void predefined_operators(void) {
  const MPI_Op all[] = {MPI_SUM, MPI_PROD, MPI_MIN,  MPI_MAX, MPI_LAND,
                        MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR};
  for (int k = 0; k < 10; ++k) ON_NUMBERS(short, MPI_SHORT, all[k], (i + rank) % 5 - 2);
  for (int k = 0; k < 4; ++k) ON_NUMBERS(double, MPI_DOUBLE, all[k], i - rank - 0.5);
  ON_NUMBERS(unsigned long, MPI_UNSIGNED_LONG, MPI_SUM, i - rank);
  ON_NUMBERS(float, MPI_FLOAT, MPI_SUM, i* rank);
  ON_NUMBERS(long double, MPI_LONG_DOUBLE, MPI_SUM, i + rank * 0x1p-55L);
  ON_NUMBERS(double complex, MPI_C_DOUBLE_COMPLEX, MPI_PROD, i + rank * I);
  ON_NUMBERS(bool, MPI_C_BOOL, MPI_LOR, i % 4 == rank);
  ON_NUMBERS(unsigned char, MPI_BYTE, MPI_BXOR, i << rank);

  struct {
    double value;
    int place;
  } given[2] = {{rank == 0 ? 5 : 1, rank}, {rank, rank}}, got[2];
  MPI_Allreduce(given, got, 2, MPI_DOUBLE_INT, MPI_MINLOC, comm);
  CHECK(got[0].value == 1 && got[0].place == 1 && got[1].value == 0 && got[1].place == 0);
  MPI_Allreduce(given, got, 2, MPI_DOUBLE_INT, MPI_MAXLOC, comm);
  CHECK(got[0].value == 5 && got[0].place == 0 && got[1].place == size - 1);
  calls += 2;
}

static void odd_buffers(void) {
  const int lengths[] = {3, 2};
  MPI_Aint addresses[2];
  MPI_Get_address(out + 9, &addresses[0]);
  MPI_Get_address(out, &addresses[1]);
  MPI_Datatype absolute;
  MPI_Type_create_hindexed(2, lengths, addresses, MPI_INT, &absolute);
  absolute = committed(absolute);
  prepare(8);
  BOTH(Bcast, MPI_BOTTOM, 1, absolute, 0);
  MPI_Type_free(&absolute);

  static const int read_only[most_ranks] = {5, 6, 7, 8};
  BOTH(Scatter, read_only, 1, MPI_INT, rank == 0 ? MPI_IN_PLACE : out, 1, MPI_INT, 0);
  const int twos[most_ranks] = {2, 2, 2, 2}, shared[most_ranks] = {0, -1, 0, 1};
  BOTH(Scatterv, in, twos, shared, MPI_INT, out, 2, MPI_INT, 0);
#if MPI_VERSION >= 4
  int value = rank;
  rank == 0 ? MPI_Bcast_c(&value, 1, MPI_INT, 1, comm) : MPI_Bcast(&value, 1, MPI_INT, 1, comm);
  CHECK(value == 1);
  ++calls;
#endif
}

static void use(MPI_Comm chosen) {
  comm = chosen;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
}

static void try_once(MPI_Comm made) {
  if (made == MPI_COMM_NULL) return;
  use(made);
  prepare(4);
  BOTH(Allgather, in, 4, MPI_INT, out, 4, MPI_INT);
  if (size == 1) --calls;
  MPI_Comm_free(&made);
  use(MPI_COMM_WORLD);
}

static void communicators(void) {
  MPI_Comm made, half, inter;
  for (int again = 0; again < 2; ++again) {
    MPI_Comm_dup(MPI_COMM_WORLD, &made);
    try_once(made);
  }
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &made);
  try_once(made);
  MPI_Cart_create(MPI_COMM_WORLD, 1, (int[]){size - 1}, (int[]){1}, 1, &made);
  try_once(made);
  MPI_Group world, some;
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  MPI_Group_incl(world, 2, (int[]){2, 0}, &some);
  MPI_Comm_create(MPI_COMM_WORLD, some, &made);
  try_once(made);

  /* These are MPI's own. */
  int sum = 0, one = 1;
  MPI_Comm_split(MPI_COMM_WORLD, rank == 0, 0, &half);
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, rank == 0, 7, &inter);
  MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, inter);
  CHECK(sum == (rank == 0 ? size - 1 : 1));
  MPI_Request pending;
  MPI_Iallreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &pending);
  MPI_Intercomm_merge(inter, rank == 0, &made);
  try_once(made);
  MPI_Wait(&pending, MPI_STATUS_IGNORE);
  CHECK(sum == size);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  use(MPI_COMM_WORLD);
  CHECK(size >= 3 && size <= most_ranks);
  MPI_Op composing, adding;
  MPI_Op_create(compose, 0, &composing);
  MPI_Op_create(add, 1, &adding);
  for (int in_place = 0; in_place < 2; ++in_place) {
    move(in_place ? 3 : 0, MPI_INT, 1, MPI_INT, in_place);
    move(long_count, MPI_INT, 2, pair_type(in_place), in_place);
    move(3, MPI_INT, 2, pair_type(rank + in_place), in_place);
    move(2, pair_type(rank + 1), 1, pair_type(rank + 2), in_place);
    reduce(in_place ? 0 : 5, MPI_INT, adding, in_place);
    reduce(long_count, MPI_INT, MPI_SUM, in_place);
    reduce(in_place ? 2 : long_count, pair_type(1), composing, in_place);
  }
  predefined_operators();
  odd_buffers();
  communicators();
  if (rank == 0) printf("calls %d\n", calls);
  return MPI_Finalize();
}
