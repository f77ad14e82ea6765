! Makes an arena's blocks present for OpenACC. A block is mapped to its twin on the host or, without
! one, to its own address, so that one pointer serves directives, Pumice and MPI.
!
! Only a program that calls this needs OpenACC's library, so it has a file to itself.
module pumice_openacc
   use pumice_c
   use pumice_runtime
   implicit none
   private

   public :: pumice_map_openacc, openacc_device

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
      type(c_ptr) function acc_malloc(bytes) bind(c)
         import
         integer(c_size_t), value :: bytes
      end function
      subroutine acc_free(memory) bind(c)
         import
         type(c_ptr), value :: memory
      end subroutine
   end interface

contains

   ! The device that OpenACC's loops run on. Its memory tells, however OpenACC numbers devices.
   type(pumice_device) function openacc_device() result(device)
      type(c_ptr) :: sample
      sample = acc_malloc(1_c_size_t)
      if (.not. c_associated(sample)) call conclude(invalid('acc_malloc cannot give one byte'))
      call conclude(c_device_of(sample, device%pointer))
      call acc_free(sample)
   end function

   subroutine pumice_map_openacc(arena, stat)
      type(pumice_arena), intent(in) :: arena
      integer, intent(out), optional :: stat
      call pumice_arena_add_hook(arena, stat=stat, map=map, unmap=unmap)
   end subroutine

   integer(c_int) function map(context, host, block, bytes) bind(c, name='pumice_fortran_acc_map')
      type(c_ptr), value :: context, host, block
      integer(c_int64_t), value :: bytes
      call acc_map_data(host, block, int(bytes, c_size_t))
      map = pumice_ok
   end function

   ! The arena has waited for Pumice's queues, but knows nothing of OpenACC's.
   subroutine unmap(context, host, block, bytes) bind(c, name='pumice_fortran_acc_unmap')
      type(c_ptr), value :: context, host, block
      integer(c_int64_t), value :: bytes
      call acc_wait_all()
      call acc_unmap_data(host)
   end subroutine
end module
