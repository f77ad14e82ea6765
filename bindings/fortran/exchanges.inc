! The body of a module of exchanges of arrays of type ELEMENT.
   use pumice_c
   use pumice_runtime, only: pumice_queue
   use pumice_arrays, only: view_of
   use pumice_mpi_ranks, only: pumice_mpi_comm, exchange
   implicit none
   private

   public :: pumice_mpi_alltoall, pumice_mpi_alltoallv

   interface pumice_mpi_alltoall
      module procedure equal_shares
   end interface
   interface pumice_mpi_alltoallv
      module procedure any_shares
   end interface

contains

   subroutine equal_shares(comm, queue, send, receive, count, stat)
      type(pumice_mpi_comm), intent(in) :: comm
      type(pumice_queue), intent(in) :: queue
      ELEMENT, intent(in), target :: send(..)
      ELEMENT, intent(inout), target :: receive(..)
      integer(i8), intent(in) :: count
      integer, intent(out), optional :: stat
      call any_shares(comm, queue, send, receive, spread(count, 1, comm%ranks), &
                      spread(count, 1, comm%ranks), stat=stat)
   end subroutine

   subroutine any_shares(comm, queue, send, receive, send_counts, receive_counts, send_offsets, &
                         receive_offsets, stat)
      type(pumice_mpi_comm), intent(in) :: comm
      type(pumice_queue), intent(in) :: queue
      ELEMENT, intent(in), target :: send(..)
      ELEMENT, intent(inout), target :: receive(..)
      integer(i8), intent(in) :: send_counts(:), receive_counts(:)
      integer(i8), intent(in), optional :: send_offsets(:), receive_offsets(:)
      integer, intent(out), optional :: stat
      call conclude(exchange(comm, queue, view_of(send), view_of(receive), send_counts, &
                             receive_counts, send_offsets, receive_offsets), stat)
   end subroutine
#undef ELEMENT
