! Devices and communicators for MPI ranks. Each call is the C call of the same name, and takes a
! communicator of the module `mpi` or of `mpi_f08`.
module pumice_mpi_ranks
   use mpi_f08, only: mpi_comm
   use pumice_c
   use pumice_runtime, only: pumice_device, pumice_queue
   use pumice_views, only: view, check_views
   implicit none
   private

   public :: pumice_mpi_auto, pumice_mpi_direct, pumice_mpi_staged
   public :: pumice_mpi_aware_no, pumice_mpi_aware_unknown, pumice_mpi_aware_forced, &
             pumice_mpi_aware_yes
   public :: pumice_mpi_device_open, pumice_mpi_comm_create, pumice_mpi_comm_destroy, exchange

   enum, bind(c)
      enumerator :: pumice_mpi_auto = 1, pumice_mpi_direct, pumice_mpi_staged
   end enum
   enum, bind(c)
      enumerator :: pumice_mpi_aware_no = 1, pumice_mpi_aware_unknown, pumice_mpi_aware_forced, &
         pumice_mpi_aware_yes
   end enum

   ! After `pointer` comes what pumice_mpi_comm_describe gives in C.
   type, public :: pumice_mpi_comm
      type(c_ptr) :: pointer = c_null_ptr
      integer :: rank = 0, ranks = 0, awareness = 0, path = 0, neighbours = 0
      character(:), allocatable :: reason
   end type

   type, bind(c) :: c_options
      integer(c_size_t) :: size
      integer(c_int) :: path
      integer(c_int64_t) :: piece_bytes
      logical(c_bool) :: no_shared_memory
   end type

   type, bind(c) :: c_info
      integer(c_size_t) :: size
      integer(c_int) :: rank, ranks, awareness, path
      type(c_ptr) :: reason
      integer(c_int) :: neighbours
   end type

   type, bind(c) :: c_alltoallv_params
      integer(c_size_t) :: size
      integer(c_int64_t) :: element_bytes
      type(c_ptr) :: send, receive, send_counts, receive_counts, send_offsets, receive_offsets
      integer(c_int) :: earlier_failure
   end type

   interface pumice_mpi_device_open
      module procedure open_device, open_device_f08
   end interface
   interface pumice_mpi_comm_create
      module procedure create, create_f08
   end interface

   interface
      integer(c_int) function c_device_open_for(ranks, device) &
         bind(c, name='pumice_fortran_device_open')
         import
         integer(c_int), value :: ranks
         type(c_ptr) :: device
      end function
      integer(c_int) function c_comm_create(ranks, device, options, comm) &
         bind(c, name='pumice_fortran_comm_create')
         import
         integer(c_int), value :: ranks
         type(c_ptr), value :: device
         type(c_options), intent(in) :: options
         type(c_ptr) :: comm
      end function
      integer(c_int) function c_comm_describe(comm, info) bind(c, name='pumice_mpi_comm_describe')
         import
         type(c_ptr), value :: comm
         type(c_info) :: info
      end function
      integer(c_int) function c_comm_destroy(comm) bind(c, name='pumice_mpi_comm_destroy')
         import
         type(c_ptr), value :: comm
      end function
      integer(c_int) function c_alltoallv(comm, queue, params) bind(c, name='pumice_mpi_alltoallv')
         import
         type(c_ptr), value :: comm, queue
         type(c_alltoallv_params), intent(in) :: params
      end function
   end interface

contains

   subroutine open_device(ranks, device, stat)
      integer, intent(in) :: ranks
      type(pumice_device), intent(out) :: device
      integer, intent(out), optional :: stat
      call conclude(c_device_open_for(int(ranks, c_int), device%pointer), stat)
   end subroutine

   subroutine open_device_f08(ranks, device, stat)
      type(mpi_comm), intent(in) :: ranks
      type(pumice_device), intent(out) :: device
      integer, intent(out), optional :: stat
      call open_device(ranks%mpi_val, device, stat)
   end subroutine

   subroutine create(ranks, device, comm, path, piece_bytes, no_shared_memory, stat)
      integer, intent(in) :: ranks
      type(pumice_device), intent(in) :: device
      type(pumice_mpi_comm), intent(out) :: comm
      integer, intent(in), optional :: path, piece_bytes
      logical, intent(in), optional :: no_shared_memory
      integer, intent(out), optional :: stat
      type(c_options) :: options
      type(c_info) :: info
      integer(c_int) :: status
      options = c_options(c_sizeof(options), given_or(0, path), given_or(0, piece_bytes), &
                          is_set(no_shared_memory))
      info%size = c_sizeof(info)
      status = c_comm_create(int(ranks, c_int), device%pointer, options, comm%pointer)
      if (status == pumice_ok) status = c_comm_describe(comm%pointer, info)
      call conclude(status, stat)
      if (status /= pumice_ok) return
      comm%rank = info%rank
      comm%ranks = info%ranks
      comm%awareness = info%awareness
      comm%path = info%path
      comm%neighbours = info%neighbours
      comm%reason = from_c(info%reason)
   end subroutine

   subroutine create_f08(ranks, device, comm, path, piece_bytes, no_shared_memory, stat)
      type(mpi_comm), intent(in) :: ranks
      type(pumice_device), intent(in) :: device
      type(pumice_mpi_comm), intent(out) :: comm
      integer, intent(in), optional :: path, piece_bytes
      logical, intent(in), optional :: no_shared_memory
      integer, intent(out), optional :: stat
      call create(ranks%mpi_val, device, comm, path, piece_bytes, no_shared_memory, stat)
   end subroutine

   subroutine pumice_mpi_comm_destroy(comm, stat)
      type(pumice_mpi_comm), intent(inout) :: comm
      integer, intent(out), optional :: stat
      call conclude(c_comm_destroy(comm%pointer), stat)
      comm%pointer = c_null_ptr
   end subroutine

   ! Checks what C cannot know, the arrays' sizes, and puts counts and offsets side by side.
   integer(c_int) function read_shares(name, array, counts, offsets, shares) result(status)
      character(*), intent(in) :: name
      type(view), intent(in) :: array
      integer(i8), intent(in) :: counts(0:)
      integer(i8), intent(in), optional :: offsets(0:)
      integer(i8), intent(out) :: shares(0:, :)
      integer(i8) :: peer, next
      logical :: short
      status = check_views([name], [array])
      short = size(counts) < size(shares, 1)
      if (present(offsets)) short = short .or. size(offsets) < size(shares, 1)
      if (short) status = invalid('the '//name//' counts and offsets need an entry for each of ' &
                                  //decimal(size(shares, 1, i8))//' ranks')
      next = 0
      do peer = 0, size(shares, 1) - 1
         if (status /= pumice_ok) return
         if (present(offsets)) next = offsets(peer)
         shares(peer, :) = [counts(peer), next]
         if (counts(peer) <= 0 .or. next < 0) cycle
         if (counts(peer) <= array%rows - next) then
            next = next + counts(peer)
         else
            status = invalid('the share for rank '//decimal(peer)//' reaches past the ' &
                             //decimal(array%rows)//' elements of `'//name//'`')
         end if
      end do
   end function

   integer(c_int) function exchange(comm, queue, send, receive, send_counts, receive_counts, &
                                    send_offsets, receive_offsets) result(status)
      type(pumice_mpi_comm), intent(in) :: comm
      type(pumice_queue), intent(in) :: queue
      type(view), intent(in) :: send, receive
      integer(i8), intent(in) :: send_counts(:), receive_counts(:)
      integer(i8), intent(in), optional :: send_offsets(:), receive_offsets(:)
      integer(i8), target :: shares(max(comm%ranks, 1), 4)
      type(c_alltoallv_params) :: params
      status = read_shares('send', send, send_counts, send_offsets, shares(:comm%ranks, 1:2))
      if (status == pumice_ok) status = read_shares('receive', receive, receive_counts, &
                                                    receive_offsets, shares(:comm%ranks, 3:4))
      params = c_alltoallv_params(c_sizeof(params), send%element_bytes, send%address, &
                                  receive%address, c_loc(shares(1, 1)), c_loc(shares(1, 3)), &
                                  c_loc(shares(1, 2)), c_loc(shares(1, 4)), status)
      status = c_alltoallv(comm%pointer, queue%pointer, params)
   end function
end module
