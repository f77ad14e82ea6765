! The hooks for OpenACC and OpenMP, against stand-ins for their libraries that act as a GPU's would.
module present_table
   use, intrinsic :: iso_c_binding
   use checks
   implicit none
   type(c_ptr) :: mapped(2) = c_null_ptr ! by OpenACC, and by OpenMP
   integer(c_size_t) :: mapped_bytes(2) = 0
   logical :: acc_is_busy = .false.
contains
   subroutine enter(model, host, on_device, bytes)
      integer, intent(in) :: model
      type(c_ptr), intent(in) :: host, on_device
      integer(c_size_t), intent(in) :: bytes
      call check(.not. c_associated(mapped(model)), 'the old block is still mapped')
      call check(c_associated(host, on_device), 'a block is mapped to itself')
      mapped(model) = host
      mapped_bytes(model) = bytes
   end subroutine

   subroutine leave(model, host)
      integer, intent(in) :: model
      type(c_ptr), intent(in) :: host
      call check(c_associated(mapped(model), host), 'that block is not mapped')
      mapped(model) = c_null_ptr
   end subroutine

   subroutine acc_map_data(host, on_device, bytes) bind(c)
      type(c_ptr), value :: host, on_device
      integer(c_size_t), value :: bytes
      call enter(1, host, on_device, bytes)
   end subroutine

   subroutine acc_unmap_data(host) bind(c)
      type(c_ptr), value :: host
      call check(.not. acc_is_busy, 'OpenACC still uses the block')
      call leave(1, host)
   end subroutine

   subroutine acc_wait_all() bind(c)
      acc_is_busy = .false.
   end subroutine

   integer(c_int) function omp_get_default_device() bind(c)
      omp_get_default_device = 1
   end function

   integer(c_int) function omp_get_initial_device() bind(c)
      omp_get_initial_device = 2
   end function

   integer(c_int) function omp_target_associate_ptr(host, on_device, bytes, offset, number) &
      result(code) bind(c)
      type(c_ptr), value :: host, on_device
      integer(c_size_t), value :: bytes, offset
      integer(c_int), value :: number
      code = merge(0, 22, number == 1 .and. offset == 0)
      if (code == 0) call enter(2, host, on_device, bytes)
   end function

   integer(c_int) function omp_target_disassociate_ptr(host, number) result(code) bind(c)
      type(c_ptr), value :: host
      integer(c_int), value :: number
      call check(number == 1, 'the device')
      call leave(2, host)
      code = 0
   end function
end module

program mapping
   use, intrinsic :: iso_c_binding
   use present_table
   implicit none
   integer(int8), pointer :: bytes(:)
   integer :: mib, model

   call open_all()
   call pumice_map_openacc(arena)
   do mib = 2, 6, 2
      call pumice_arena_get(arena, plan(mib*1024*1024 - 5, pumice_memory_communication), bytes)
      call pumice_map_openmp(arena)
      do model = 1, 2
         call check(c_associated(mapped(model), c_loc(bytes)), 'the block is mapped')
         call check(mapped_bytes(model) == mib*1024*1024, 'all of it is')
      end do
      acc_is_busy = .true.
   end do
   call pumice_map_openmp(arena, 2)
   call pumice_map_openmp(arena, 7, stat)
   call check(stat == pumice_driver_error, 'a refusal by OpenMP')
   call check(index(pumice_last_error(), 'gave 22 for device 7') > 0, 'its cause')
   call pumice_arena_destroy(arena)
   call check(.not. (c_associated(mapped(1)) .or. c_associated(mapped(2))), 'the end of the block')
   call close_all()
end program
