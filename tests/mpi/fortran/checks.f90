! What the Fortran tests share.
module checks
   use, intrinsic :: iso_fortran_env, only: int8, int32, int64, real32, real64
   use pumice
   implicit none

   type(pumice_device) :: device
   type(pumice_queue) :: queue
   type(pumice_arena) :: arena
   integer :: stat

contains

   subroutine check(condition, what)
      logical, intent(in) :: condition
      character(*), intent(in) :: what
      if (.not. condition) error stop what//'; the last message is: '//pumice_last_error()
   end subroutine

   ! The call that set `stat` must have been refused, with a message that contains `part`.
   subroutine refused(part)
      character(*), intent(in) :: part
      call check(stat == pumice_invalid_argument, 'no refusal: '//part)
      call check(index(pumice_last_error(), part) > 0, 'the message lacks: '//part)
   end subroutine

   ! Makes a plan of one reservation.
   type(pumice_reservation) function plan(bytes, memory_class)
      integer, intent(in) :: bytes
      integer, intent(in), optional :: memory_class
      call pumice_arena_reset(arena)
      call pumice_arena_reserve(arena, bytes, plan, memory_class)
      call pumice_arena_instantiate(arena)
   end function

   subroutine open_all()
      use, intrinsic :: iso_c_binding, only: c_associated
      if (.not. c_associated(device%pointer)) call pumice_device_open(device)
      call pumice_queue_create(device, queue)
      call pumice_arena_create(queue, arena)
   end subroutine

   subroutine close_all()
      call pumice_arena_destroy(arena)
      call pumice_queue_destroy(queue)
      print '(a)', 'passed'
   end subroutine
end module
