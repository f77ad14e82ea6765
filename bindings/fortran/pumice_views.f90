! Operations on arrays whose type has been taken off. Only addresses are used here: an array may be
! in device memory, which the host must not touch.
module pumice_views
   use pumice_c
   use pumice_runtime
   implicit none

   ! A matrix. A contiguous array of any rank is one column.
   type :: view
      type(c_ptr) :: address = c_null_ptr
      integer(i8) :: element_bytes = 1, rows = 0, columns = 1
      integer(i8) :: pitch = 0 ! bytes from one column to the next
      logical :: usable = .true.
   end type

   integer(i8), parameter :: all_that_fit = -huge(0_i8) ! an extent that no default integer gives

   ! Where arrays of no elements point, since a null pointer cannot be passed on.
   complex(c_double_complex), target :: nowhere(1)

contains

   integer(i8) function distance(from, to)
      type(c_ptr), intent(in) :: from, to
      distance = transfer(to, 0_c_intptr_t) - transfer(from, 0_c_intptr_t)
   end function

   integer(c_int) function check_views(names, views) result(status)
      character(*), intent(in) :: names(:)
      type(view), intent(in) :: views(:)
      integer :: bad
      status = pumice_ok
      do bad = size(views), 1, -1
         if (.not. views(bad)%usable) status = invalid('`'//trim(names(bad))//'` is not contiguous')
      end do
   end function

   function shape_of(matrix) result(text)
      type(view), intent(in) :: matrix
      character(:), allocatable :: text
      text = decimal(matrix%rows)//' x '//decimal(matrix%columns)
   end function

   ! ---- Arenas ----

   ! Finds the part of a reservation that starts `offset` bytes in. It settles `all_that_fit`.
   logical function carve(arena, reservation, element_bytes, extents, offset, twin, address, stat)
      type(pumice_arena), intent(in) :: arena
      type(pumice_reservation), intent(in) :: reservation
      integer(i8), intent(in) :: element_bytes
      integer(i8), intent(inout) :: extents(:)
      integer(i8), intent(in), optional :: offset
      logical, intent(in), optional :: twin
      type(c_ptr), intent(out) :: address
      integer, intent(out), optional :: stat
      integer(i8) :: bytes, start
      integer(c_int) :: status
      start = 0
      if (present(offset)) start = offset
      if (is_set(twin)) then
         status = c_arena_get_twin(arena%pointer, reservation, address, bytes)
      else
         status = c_arena_get(arena%pointer, reservation, address, bytes)
      end if
      if (status == pumice_ok) status = fit(bytes, start, element_bytes, extents)
      call conclude(status, stat)
      carve = status == pumice_ok
      if (.not. carve) return
      address = transfer(transfer(address, 0_c_intptr_t) + start, address)
      if (bytes == 0) address = c_loc(nowhere)
   end function

   integer(c_int) function fit(bytes, start, element_bytes, extents) result(status)
      integer(i8), intent(in) :: bytes, start, element_bytes
      integer(i8), intent(inout) :: extents(:)
      integer(i8) :: room
      integer :: i
      status = pumice_ok
      if (start < 0 .or. start > bytes .or. mod(start, element_bytes) /= 0) then
         status = invalid('an offset of '//decimal(start)//' bytes is not that of an element of ' &
                          //decimal(element_bytes)//' bytes, in a reservation of '//decimal(bytes))
         return
      end if
      room = (bytes - start)/element_bytes
      if (extents(1) == all_that_fit) extents(1) = room
      if (any(extents < 0)) &
         status = invalid('the shape has an extent of '//decimal(minval(extents)))
      if (any(extents <= 0)) return
      do i = 1, size(extents) ! dividing, since their product may overflow
         room = room/extents(i)
      end do
      if (room == 0) status = invalid('the shape does not fit in the '//decimal(bytes - start) &
                                      //' bytes that the reservation has from its offset')
   end function

   ! ---- Copies and fills ----

   integer(c_int) function copy(queue, to, from) result(status)
      type(pumice_queue), intent(in) :: queue
      type(view), intent(in) :: to, from
      status = check_views(['to  ', 'from'], [to, from])
      if (status /= pumice_ok) return
      if (to%rows /= from%rows .or. to%columns /= from%columns) then
         status = invalid('`to` has '//shape_of(to)//' elements, and `from` '//shape_of(from))
      else
         status = c_copy_2d(queue%pointer, to%address, to%pitch, from%address, from%pitch, &
                            to%rows*to%element_bytes, to%columns)
      end if
   end function

   integer(c_int) function fill(queue, to, pattern) result(status)
      type(pumice_queue), intent(in) :: queue
      type(view), intent(in) :: to
      type(c_ptr), intent(in) :: pattern
      integer(i8), pointer :: halves(:)
      status = check_views(['to'], [to])
      if (to%element_bytes == 16) then ! C's patterns end at 8 bytes
         call c_f_pointer(pattern, halves, [2])
         if (halves(1) /= halves(2)) status = invalid('a 16-byte complex fill needs equal parts')
      end if
      if (status == pumice_ok) status = c_fill(queue%pointer, to%address, to%pitch, pattern, &
                                               int(min(to%element_bytes, 8_i8), c_int))
   end function
end module
