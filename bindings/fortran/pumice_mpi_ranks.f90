! Devices and communicators for MPI ranks. Each call is the C call of the same name, and takes a
! communicator of the module `mpi` or of `mpi_f08`.
module pumice_mpi_ranks
   use pumice_c
   use pumice_runtime, only: pumice_device
   implicit none
   private

   public :: pumice_mpi_auto, pumice_mpi_direct, pumice_mpi_staged
   public :: pumice_mpi_aware_no, pumice_mpi_aware_unknown, pumice_mpi_aware_forced, &
             pumice_mpi_aware_yes
   public :: pumice_mpi_device_open, pumice_mpi_comm_create, pumice_mpi_comm_destroy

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

   ! MPI defines the type so, and Fortran takes two such definitions for one type. Not using mpi_f08
   ! lets the module build where MPI's own were made by another compiler.
   type, bind(c) :: mpi_comm
      integer(c_int) :: mpi_val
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
end module
