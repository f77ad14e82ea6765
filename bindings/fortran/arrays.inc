! The body of a module of calls on arrays of type ELEMENT.
   use pumice_c
   use pumice_runtime
   use pumice_views
   implicit none
   private

   public :: pumice_arena_get, pumice_copy, pumice_copy_2d, pumice_fill, view_of, matrix_of

   interface pumice_arena_get
      module procedure get_1, get_2, get_3, get_4
   end interface
   interface pumice_copy
      module procedure copy_array
   end interface
   interface pumice_copy_2d
      module procedure copy_matrix
   end interface
   interface pumice_fill
      module procedure fill_array
   end interface
   interface view_of
      module procedure array_view
   end interface
   interface matrix_of
      module procedure matrix_view
   end interface

   ELEMENT, parameter :: zero = 0
   integer(i8), parameter :: element_bytes = storage_size(zero)/8

contains

   type(view) function array_view(array) result(whole)
      ELEMENT, intent(in), target :: array(..)
      whole%element_bytes = element_bytes
      whole%rows = size(array, kind=i8)
      whole%pitch = whole%rows*element_bytes
      if (whole%rows == 0) return
      whole%usable = is_contiguous(array)
      if (whole%usable) whole%address = c_loc(array)
   end function

   ! Its columns must be contiguous, and may have gaps between them.
   type(view) function matrix_view(array) result(matrix)
      ELEMENT, intent(in), target :: array(:, :)
      matrix%element_bytes = element_bytes
      matrix%rows = size(array, 1, i8)
      matrix%columns = size(array, 2, i8)
      matrix%pitch = matrix%rows*element_bytes
      if (size(array, kind=i8) == 0) return
      matrix%address = c_loc(array(1, 1))
      if (matrix%columns > 1) matrix%pitch = distance(matrix%address, c_loc(array(1, 2)))
      if (matrix%rows > 1) &
         matrix%usable = distance(matrix%address, c_loc(array(2, 1))) == element_bytes
      if (matrix%pitch < 0) matrix%usable = .false.
   end function

   ! Without a shape, the array takes the rest of the reservation.
   subroutine get_1(arena, reservation, array, shape, offset, stat, twin)
      type(pumice_arena), intent(in) :: arena
      type(pumice_reservation), intent(in) :: reservation
      ELEMENT, pointer, intent(out) :: array(:)
      integer, intent(in), optional :: shape(1)
      integer(i8), intent(in), optional :: offset
      integer, intent(out), optional :: stat
      logical, intent(in), optional :: twin
      integer(i8) :: extents(1)
      type(c_ptr) :: address
      nullify (array)
      extents = all_that_fit
      if (present(shape)) extents = shape
      if (carve(arena, reservation, element_bytes, extents, offset, twin, address, stat)) &
         call c_f_pointer(address, array, extents)
   end subroutine

#define GET get_2
#define RANK 2
#define COLONS :, :
#include "get.inc"
#define GET get_3
#define RANK 3
#define COLONS :, :, :
#include "get.inc"
#define GET get_4
#define RANK 4
#define COLONS :, :, :, :
#include "get.inc"

   subroutine copy_array(queue, to, from, stat)
      type(pumice_queue), intent(in) :: queue
      ELEMENT, intent(inout), target :: to(..)
      ELEMENT, intent(in), target :: from(..)
      integer, intent(out), optional :: stat
      call conclude(copy(queue, array_view(to), array_view(from)), stat)
   end subroutine

   subroutine copy_matrix(queue, to, from, stat)
      type(pumice_queue), intent(in) :: queue
      ELEMENT, intent(inout), target :: to(:, :)
      ELEMENT, intent(in), target :: from(:, :)
      integer, intent(out), optional :: stat
      call conclude(copy(queue, matrix_view(to), matrix_view(from)), stat)
   end subroutine

   subroutine fill_array(queue, to, value, stat)
      type(pumice_queue), intent(in) :: queue
      ELEMENT, intent(inout), target :: to(..)
      ELEMENT, intent(in), target :: value
      integer, intent(out), optional :: stat
      call conclude(fill(queue, array_view(to), c_loc(value)), stat)
   end subroutine
#undef ELEMENT
