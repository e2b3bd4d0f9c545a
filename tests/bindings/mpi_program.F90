! Each of the 17 collectives, through `use mpi` or, with -DF08, `use mpi_f08`. It needs 2 ranks.
program collectives
#ifdef F08
  use mpi_f08
#define HANDLE(kind) type(kind)
#define ERR
#else
  use mpi
#define HANDLE(kind) integer
#define ERR , ierror
#endif
  implicit none
  HANDLE(MPI_Comm) :: comm
  HANDLE(MPI_Datatype) :: types(2)
  integer :: ierror, rank, one, both(2), got(2)
  integer, parameter :: ones(2) = 1, swapped(2) = [1, 0]
  double precision :: total
  logical :: any

  call MPI_Init(ierror)
  call MPI_Query_thread(one ERR)
  if (one /= MPI_THREAD_SINGLE) error stop 'thread level'
  call MPI_Comm_dup(MPI_COMM_WORLD, comm ERR)
  call MPI_Comm_rank(comm, rank ERR)
  both = [10, 20] + rank
  types = MPI_INTEGER
  call MPI_Barrier(comm ERR)
  one = rank
  call MPI_Bcast(one, 1, MPI_INTEGER, 1, comm ERR)
  if (one /= 1) error stop 'bcast'
  call MPI_Gather(rank, 1, MPI_INTEGER, got, 1, MPI_INTEGER, 0, comm ERR)
  if (rank == 0) call expect(got, [0, 1])
  call MPI_Gatherv(rank, 1, MPI_INTEGER, got, ones, swapped, MPI_INTEGER, 0, comm ERR)
  if (rank == 0) call expect(got, [1, 0])
  call MPI_Scatter(both, 1, MPI_INTEGER, got(1), 1, MPI_INTEGER, 0, comm ERR)
  call MPI_Scatterv(both, ones, swapped, MPI_INTEGER, got(2), 1, MPI_INTEGER, 0, comm ERR)
  call expect(got, [10 + 10 * rank, 20 - 10 * rank])
  call MPI_Allgather(rank, 1, MPI_INTEGER, got, 1, MPI_INTEGER, comm ERR)
  call expect(got, [0, 1])
  call MPI_Allgatherv(rank, 1, MPI_INTEGER, got, ones, swapped, MPI_INTEGER, comm ERR)
  call expect(got, [1, 0])
  call MPI_Alltoall(both, 1, MPI_INTEGER, got, 1, MPI_INTEGER, comm ERR)
  call expect(got, [10, 11] + 10 * rank)
  call MPI_Alltoallv(both, ones, swapped, MPI_INTEGER, got, ones, swapped, MPI_INTEGER, comm ERR)
  call expect(got, [21, 20] - 10 * rank)
  call MPI_Alltoallw(both, ones, [0, 4], types, got, ones, [4, 0], types, comm ERR)
  call expect(got, [11, 10] + 10 * rank)
  call MPI_Reduce(both, got, 2, MPI_INTEGER, MPI_MAX, 1, comm ERR)
  if (rank == 1) call expect(got, [11, 21])
  call MPI_Scan(both, got, 2, MPI_INTEGER, MPI_SUM, comm ERR)
  if (rank == 1) call expect(got, [21, 41])
  call MPI_Exscan(both, got, 2, MPI_INTEGER, MPI_SUM, comm ERR)
  if (rank == 1) call expect(got, [10, 20])
  call MPI_Reduce_scatter(both, got(1), ones, MPI_INTEGER, MPI_SUM, comm ERR)
  call MPI_Reduce_scatter_block(both, got(2), 1, MPI_INTEGER, MPI_MIN, comm ERR)
  call expect(got, [21 + 20 * rank, 10 + 10 * rank])
  total = rank + 0.25d0
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, comm ERR)
  any = rank == 1
  call MPI_Allreduce(MPI_IN_PLACE, any, 1, MPI_LOGICAL, MPI_LOR, comm ERR)
  if (total /= 1.5d0 .or. .not. any) error stop 'allreduce'
  if (rank == 0) print '(a)', 'calls 18'
  call MPI_Finalize(ierror)

contains
  subroutine expect(actual, wanted)
    integer, intent(in) :: actual(2), wanted(2)
    if (all(actual == wanted)) return
    print *, 'rank', rank, 'got', actual, 'for', wanted
    error stop
  end subroutine
end program
