! Makes an arena's blocks present for OpenMP's target regions, each at its twin's address on the
! host or, without one, at its own.
!
! Only a program that calls this needs OpenMP's library, so it has a file to itself.
module pumice_openmp
   use pumice_c
   use pumice_runtime
   implicit none
   private

   public :: pumice_map_openmp, openmp_device

   interface
      integer(c_int) function omp_get_default_device() bind(c)
         import
      end function
      integer(c_int) function omp_get_initial_device() bind(c)
         import
      end function
      integer(c_int) function omp_target_associate_ptr(host, device, bytes, offset, number) bind(c)
         import
         type(c_ptr), value :: host, device
         integer(c_size_t), value :: bytes, offset
         integer(c_int), value :: number
      end function
      integer(c_int) function omp_target_disassociate_ptr(host, number) bind(c)
         import
         type(c_ptr), value :: host
         integer(c_int), value :: number
      end function
      type(c_ptr) function omp_target_alloc(bytes, number) bind(c)
         import
         integer(c_size_t), value :: bytes
         integer(c_int), value :: number
      end function
      subroutine omp_target_free(memory, number) bind(c)
         import
         type(c_ptr), value :: memory
         integer(c_int), value :: number
      end subroutine
   end interface

contains

   ! The device that target regions run on. Its memory tells, however OpenMP numbers devices.
   type(pumice_device) function openmp_device() result(device)
      type(c_ptr) :: sample
      sample = omp_target_alloc(1_c_size_t, omp_get_default_device())
      if (.not. c_associated(sample)) &
         call conclude(invalid('omp_target_alloc cannot give one byte'))
      call conclude(c_device_of(sample, device%pointer))
      call omp_target_free(sample, omp_get_default_device())
   end function

   ! The hook's context is OpenMP's number for the device: by default, the present default device.
   subroutine pumice_map_openmp(arena, device_number, stat)
      type(pumice_arena), intent(in) :: arena
      integer, intent(in), optional :: device_number
      integer, intent(out), optional :: stat
      integer(c_intptr_t) :: number
      number = given_or(int(omp_get_default_device()), device_number)
      if (number == omp_get_initial_device()) then ! the host, where there is nothing to map
         call conclude(pumice_ok, stat)
      else
         call pumice_arena_add_hook(arena, context=transfer(number, c_null_ptr), stat=stat, &
                                    map=map, unmap=unmap)
      end if
   end subroutine

   integer(c_int) function number_in(context)
      type(c_ptr), intent(in) :: context
      number_in = int(transfer(context, 0_c_intptr_t), c_int)
   end function

   integer(c_int) function map(context, host, block, bytes) &
      bind(c, name='pumice_fortran_omp_map')
      type(c_ptr), value :: context, host, block
      integer(c_int64_t), value :: bytes
      map = omp_target_associate_ptr(host, block, int(bytes, c_size_t), 0_c_size_t, &
                                     number_in(context))
      if (map == 0) return
      call pumice_set_last_error('omp_target_associate_ptr gave '//decimal(int(map, i8)) &
                                 //' for device '//decimal(int(number_in(context), i8)))
      map = pumice_driver_error
   end function

   subroutine unmap(context, host, block, bytes) &
      bind(c, name='pumice_fortran_omp_unmap')
      type(c_ptr), value :: context, host, block
      integer(c_int64_t), value :: bytes
      integer(c_int) :: ignored ! the block goes regardless
      ignored = omp_target_disassociate_ptr(host, number_in(context))
   end subroutine
end module
