! The body of a module of exchanges of arrays of type ELEMENT.
   use pumice_c
   use pumice_runtime, only: pumice_queue
   use pumice_arrays, only: view_of
   use pumice_mpi_ranks, only: pumice_mpi_comm
   use pumice_mpi_shares
   implicit none
   private

   public :: pumice_mpi_alltoall, pumice_mpi_alltoallv
   public :: pumice_mpi_plan_alltoallv, pumice_mpi_plan_neighbours

   interface pumice_mpi_alltoall
      module procedure equal_shares_32, equal_shares_64
   end interface
   interface pumice_mpi_alltoallv
      module procedure any_shares_32, any_shares_64
   end interface
   interface pumice_mpi_plan_alltoallv
      module procedure plan_shares_32, plan_shares_64
   end interface
   interface pumice_mpi_plan_neighbours
      module procedure plan_messages
   end interface

contains

#define COUNTER integer(c_int32_t)
#define EQUAL_SHARES equal_shares_32
#define ANY_SHARES any_shares_32
#define PLAN_SHARES plan_shares_32
#include "counts.inc"
#define COUNTER integer(c_int64_t)
#define EQUAL_SHARES equal_shares_64
#define ANY_SHARES any_shares_64
#define PLAN_SHARES plan_shares_64
#include "counts.inc"

   subroutine plan_messages(comm, send, receive, sends, receives, plan, stat)
      type(pumice_mpi_comm), intent(in) :: comm
      ELEMENT, intent(in), target, asynchronous :: send(..)
      ELEMENT, intent(inout), target, asynchronous :: receive(..)
      type(pumice_mpi_message), intent(in) :: sends(:), receives(:)
      type(pumice_mpi_plan), intent(out) :: plan
      integer, intent(out), optional :: stat
      call conclude(neighbours(comm, view_of(send), view_of(receive), sends, receives, plan), stat)
   end subroutine
#undef ELEMENT
