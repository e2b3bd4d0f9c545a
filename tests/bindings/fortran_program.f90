! Fortran calls the C interface through iso_c_binding.
module coppice
  use iso_c_binding
  implicit none
  integer(c_int), parameter :: COPPICE_INVALID_ARGUMENT = 1, COPPICE_FLOAT64 = 13, COPPICE_SUM = 101

  type, bind(c) :: coppice_options
    integer(c_int32_t) :: key = 0
    integer(c_int) :: reproducible = 0, sustained = 0, shared_counts = 0
    real(c_double) :: timeout = 0
  end type

  interface
    integer(c_int) function coppice_connect(options, comm) bind(c)
      import
      type(c_ptr), value :: options
      type(c_ptr), intent(out) :: comm
    end function

    integer(c_int) function coppice_close(comm) bind(c)
      import
      type(c_ptr), intent(inout) :: comm
    end function

    integer(c_int) function coppice_rank(comm) bind(c)
      import
      type(c_ptr), value :: comm
    end function

    integer(c_int) function coppice_allreduce(comm, in, out, count, type, op, options, request) &
        bind(c)
      import
      type(c_ptr), value :: comm
      type(*), intent(in), asynchronous :: in(*)
      type(*), asynchronous :: out(*)
      integer(c_size_t), value :: count
      integer(c_int), value :: type, op
      type(coppice_options), intent(in), optional :: options
      type(c_ptr), intent(out), optional :: request
    end function

    integer(c_int) function coppice_wait(request, status) bind(c)
      import
      type(c_ptr), intent(inout) :: request
      type(c_ptr), value :: status
    end function
  end interface
end module

program sum_of_three
  use coppice
  implicit none
  type(c_ptr) :: comm, request
  real(c_double), asynchronous :: mine(2), total(2)

  if (coppice_connect(c_null_ptr, comm) /= 0) error stop 'connect'
  mine = [0.5d0, 10d0] * coppice_rank(comm)
  if (coppice_allreduce(comm, mine, total, 2_c_size_t, COPPICE_FLOAT64, COPPICE_SUM) /= 0) &
    error stop 'allreduce'
  if (any(total /= [1.5d0, 30d0])) error stop 'the sum'

  if (coppice_allreduce(comm, total, mine, 2_c_size_t, COPPICE_FLOAT64, COPPICE_SUM, &
                        coppice_options(reproducible=1), request) /= 0) error stop 'start'
  if (coppice_wait(request, c_null_ptr) /= 0) error stop 'wait'
  if (any(mine /= [4.5d0, 90d0])) error stop 'the second sum'

  if (coppice_allreduce(comm, mine, total, 2_c_size_t, 0, COPPICE_SUM) &
      /= COPPICE_INVALID_ARGUMENT) error stop 'no type'
  if (coppice_close(comm) /= 0) error stop 'close'
end program
