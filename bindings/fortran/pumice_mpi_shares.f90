! Exchanges of arrays whose type has been taken off, and the calls on their plans. What is checked
! here is what C cannot know: the arrays' sizes.
module pumice_mpi_shares
   use pumice_c
   use pumice_runtime, only: pumice_queue
   use pumice_views, only: view, check_views
   use pumice_mpi_ranks, only: pumice_mpi_comm
   implicit none
   private

   public :: pumice_mpi_start, pumice_mpi_test, pumice_mpi_wait, pumice_mpi_plan_destroy
   public :: side_of, all_to_all, neighbours

   type, public :: pumice_mpi_plan
      type(c_ptr) :: pointer = c_null_ptr
   end type

   type, public, bind(c) :: pumice_mpi_message
      integer(c_int32_t) :: rank
      integer(c_int64_t) :: offset, count
   end type

   ! The sending or the receiving half of an all-to-all.
   type :: side
      type(view) :: array
      integer(i8), allocatable :: counts(:), offsets(:)
   end type

   type, bind(c) :: c_alltoallv_params
      integer(c_size_t) :: size
      integer(c_int64_t) :: element_bytes
      type(c_ptr) :: send, receive, send_counts, receive_counts, send_offsets, receive_offsets
      integer(c_int) :: earlier_failure
   end type

   type, bind(c) :: c_neighbours_params
      integer(c_size_t) :: size
      integer(c_int64_t) :: element_bytes
      type(c_ptr) :: send, receive, sends, receives
      integer(c_int32_t) :: send_count, receive_count
      integer(c_int) :: earlier_failure
   end type

   interface side_of
      module procedure side_of_32, side_of_64
   end interface

   interface
      integer(c_int) function c_alltoallv(comm, queue, params) bind(c, name='pumice_mpi_alltoallv')
         import
         type(c_ptr), value :: comm, queue
         type(c_alltoallv_params), intent(in) :: params
      end function
      integer(c_int) function c_plan_alltoallv(comm, params, plan) &
         bind(c, name='pumice_mpi_plan_alltoallv')
         import
         type(c_ptr), value :: comm
         type(c_alltoallv_params), intent(in) :: params
         type(c_ptr) :: plan
      end function
      integer(c_int) function c_plan_neighbours(comm, params, plan) &
         bind(c, name='pumice_mpi_plan_neighbours')
         import
         type(c_ptr), value :: comm
         type(c_neighbours_params), intent(in) :: params
         type(c_ptr) :: plan
      end function
      integer(c_int) function c_start(plan, queue) bind(c, name='pumice_mpi_start')
         import
         type(c_ptr), value :: plan, queue
      end function
      integer(c_int) function c_test(plan, finished) bind(c, name='pumice_mpi_test')
         import
         type(c_ptr), value :: plan
         logical(c_bool) :: finished
      end function
      integer(c_int) function c_wait(plan) bind(c, name='pumice_mpi_wait')
         import
         type(c_ptr), value :: plan
      end function
      integer(c_int) function c_plan_destroy(plan) bind(c, name='pumice_mpi_plan_destroy')
         import
         type(c_ptr), value :: plan
      end function
      integer(c_int) function c_no_rank() bind(c, name='pumice_fortran_no_rank')
         import
      end function
   end interface

contains

   integer(c_int) function check_share(name, array, share) result(status)
      character(*), intent(in) :: name
      type(view), intent(in) :: array
      type(pumice_mpi_message), intent(in) :: share
      status = pumice_ok
      if (share%count <= 0 .or. share%offset < 0) return
      if (share%count > array%rows - share%offset) &
         status = invalid('the share for rank '//decimal(int(share%rank, i8))//' reaches past the ' &
                          //decimal(array%rows)//' elements of `'//name//'`')
   end function

   ! ---- All-to-alls ----

   type(side) function side_of_32(array, counts, offsets) result(half)
      type(view), intent(in) :: array
      integer(c_int32_t), intent(in) :: counts(:)
      integer(c_int32_t), intent(in), optional :: offsets(:)
      half = side_of_64(array, int(counts, i8))
      if (present(offsets)) half%offsets = offsets
   end function

   type(side) function side_of_64(array, counts, offsets) result(half)
      type(view), intent(in) :: array
      integer(i8), intent(in) :: counts(:)
      integer(i8), intent(in), optional :: offsets(:)
      half%array = array
      allocate (half%counts, source=counts)
      if (present(offsets)) allocate (half%offsets, source=offsets)
   end function

   ! Puts counts and offsets side by side.
   integer(c_int) function read_shares(name, half, shares) result(status)
      character(*), intent(in) :: name
      type(side), intent(in) :: half
      integer(i8), intent(out) :: shares(:, :)
      integer(i8) :: next
      integer :: i
      logical :: short
      status = check_views([name], [half%array])
      short = size(half%counts) < size(shares, 1)
      if (allocated(half%offsets)) short = short .or. size(half%offsets) < size(shares, 1)
      if (short) status = invalid('the '//name//' counts and offsets need an entry for each of ' &
                                  //decimal(size(shares, 1, i8))//' ranks')
      next = 0
      do i = 1, size(shares, 1)
         if (status /= pumice_ok) return
         if (allocated(half%offsets)) next = half%offsets(i)
         shares(i, :) = [half%counts(i), next]
         status = check_share(name, half%array, pumice_mpi_message(i - 1, next, half%counts(i)))
         if (status == pumice_ok) next = next + max(half%counts(i), 0_i8)
      end do
   end function

   ! Given a queue it exchanges, and given a plan it makes that.
   integer(c_int) function all_to_all(comm, send, receive, queue, plan) result(status)
      type(pumice_mpi_comm), intent(in) :: comm
      type(side), intent(in) :: send, receive
      type(pumice_queue), intent(in), optional :: queue
      type(pumice_mpi_plan), intent(inout), optional :: plan
      integer(i8), target :: shares(max(comm%ranks, 1), 4)
      type(c_alltoallv_params) :: params
      status = read_shares('send', send, shares(:comm%ranks, 1:2))
      if (status == pumice_ok) status = read_shares('receive', receive, shares(:comm%ranks, 3:4))
      params = c_alltoallv_params(c_sizeof(params), send%array%element_bytes, send%array%address, &
                                  receive%array%address, c_loc(shares(1, 1)), c_loc(shares(1, 3)), &
                                  c_loc(shares(1, 2)), c_loc(shares(1, 4)), status)
      if (present(plan)) then
         status = c_plan_alltoallv(comm%pointer, params, plan%pointer)
      else
         status = c_alltoallv(comm%pointer, queue%pointer, params)
      end if
   end function

   ! ---- Neighbours ----

   integer(c_int) function check_messages(name, array, messages) result(status)
      character(*), intent(in) :: name
      type(view), intent(in) :: array
      type(pumice_mpi_message), intent(in) :: messages(:)
      integer :: i
      status = check_views([name], [array])
      do i = 1, size(messages)
         if (status /= pumice_ok) return
         if (messages(i)%rank /= c_no_rank()) status = check_share(name, array, messages(i))
      end do
   end function

   integer(c_int) function neighbours(comm, send, receive, sends, receives, plan) result(status)
      type(pumice_mpi_comm), intent(in) :: comm
      type(view), intent(in) :: send, receive
      type(pumice_mpi_message), intent(in), contiguous, target :: sends(:), receives(:)
      type(pumice_mpi_plan), intent(inout) :: plan
      type(c_neighbours_params) :: params
      status = check_messages('send', send, sends)
      if (status == pumice_ok) status = check_messages('receive', receive, receives)
      params = c_neighbours_params(c_sizeof(params), send%element_bytes, send%address, &
                                   receive%address, c_null_ptr, c_null_ptr, size(sends), &
                                   size(receives), status)
      if (size(sends) > 0) params%sends = c_loc(sends)
      if (size(receives) > 0) params%receives = c_loc(receives)
      status = c_plan_neighbours(comm%pointer, params, plan%pointer)
   end function

   ! ---- Running a plan ----

   subroutine pumice_mpi_start(plan, queue, stat)
      type(pumice_mpi_plan), intent(in) :: plan
      type(pumice_queue), intent(in), optional :: queue
      integer, intent(out), optional :: stat
      type(pumice_queue) :: after
      if (present(queue)) after = queue
      call conclude(c_start(plan%pointer, after%pointer), stat)
   end subroutine

   subroutine pumice_mpi_test(plan, finished, stat)
      type(pumice_mpi_plan), intent(in) :: plan
      logical, intent(out) :: finished
      integer, intent(out), optional :: stat
      logical(c_bool) :: flag
      flag = .false.
      call conclude(c_test(plan%pointer, flag), stat)
      finished = flag
   end subroutine

   subroutine pumice_mpi_wait(plan, stat)
      type(pumice_mpi_plan), intent(in) :: plan
      integer, intent(out), optional :: stat
      call conclude(c_wait(plan%pointer), stat)
   end subroutine

   subroutine pumice_mpi_plan_destroy(plan, stat)
      type(pumice_mpi_plan), intent(inout) :: plan
      integer, intent(out), optional :: stat
      call conclude(c_plan_destroy(plan%pointer), stat)
      plan%pointer = c_null_ptr
   end subroutine
end module
