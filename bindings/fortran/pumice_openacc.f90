! Makes an arena's blocks present for OpenACC. A block is mapped to its own address, so one pointer
! serves directives, Pumice and MPI, and no twin takes up host memory.
!
! Only a program that calls this needs OpenACC's library, so it has a file to itself.
module pumice_openacc
   use pumice_c
   use pumice_runtime
   implicit none
   private

   public :: pumice_map_openacc

   interface
      subroutine acc_map_data(host, device, bytes) bind(c)
         import
         type(c_ptr), value :: host, device
         integer(c_size_t), value :: bytes
      end subroutine
      subroutine acc_unmap_data(host) bind(c)
         import
         type(c_ptr), value :: host
      end subroutine
      subroutine acc_wait_all() bind(c)
      end subroutine
   end interface

contains

   subroutine pumice_map_openacc(arena, stat)
      type(pumice_arena), intent(in) :: arena
      integer, intent(out), optional :: stat
      call pumice_arena_add_hook(arena, map, unmap, stat=stat)
   end subroutine

   integer(c_int) function map(context, block, bytes) bind(c, name='pumice_fortran_acc_map')
      type(c_ptr), value :: context, block
      integer(c_int64_t), value :: bytes
      call acc_map_data(block, block, int(bytes, c_size_t))
      map = pumice_ok
   end function

   ! The arena has waited for Pumice's queues, but knows nothing of OpenACC's.
   subroutine unmap(context, block, bytes) bind(c, name='pumice_fortran_acc_unmap')
      type(c_ptr), value :: context, block
      integer(c_int64_t), value :: bytes
      call acc_wait_all()
      call acc_unmap_data(block)
   end subroutine
end module
