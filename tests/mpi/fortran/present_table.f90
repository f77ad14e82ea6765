! Stand-ins for the libraries of OpenACC and OpenMP, which act as a GPU's would.
module present_table
   use, intrinsic :: iso_c_binding
   use checks
   implicit none
   type(c_ptr) :: mapped(2) = c_null_ptr ! by OpenACC, and by OpenMP
   type(c_ptr) :: mapped_to(2) = c_null_ptr
   type(c_ptr) :: sample = c_null_ptr ! what their allocators give
   integer(c_size_t) :: mapped_bytes(2) = 0
   logical :: acc_is_busy = .false.
contains
   subroutine enter(model, host, on_device, bytes)
      integer, intent(in) :: model
      type(c_ptr), intent(in) :: host, on_device
      integer(c_size_t), intent(in) :: bytes
      call check(.not. c_associated(mapped(model)), 'the old block is still mapped')
      mapped_to(model) = on_device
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

   type(c_ptr) function acc_malloc(bytes) bind(c)
      integer(c_size_t), value :: bytes
      acc_malloc = sample
   end function

   subroutine acc_free(memory) bind(c)
      type(c_ptr), value :: memory
      call check(c_associated(memory, sample), 'that memory is not OpenACC''s')
   end subroutine

   type(c_ptr) function omp_target_alloc(bytes, number) bind(c)
      integer(c_size_t), value :: bytes
      integer(c_int), value :: number
      call check(number == 1, 'the device')
      omp_target_alloc = sample
   end function

   subroutine omp_target_free(memory, number) bind(c)
      type(c_ptr), value :: memory
      integer(c_int), value :: number
      call check(c_associated(memory, sample), 'that memory is not OpenMP''s')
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
