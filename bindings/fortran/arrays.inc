! The body of a module of calls on arrays of type ELEMENT. With GEMM_TYPE, which is C's
! name for that type, it has GEMM too.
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
#ifdef GEMM_TYPE
   public :: pumice_gemm
   interface pumice_gemm
      module procedure multiply_matrices, multiply_groups
   end interface
#endif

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

#ifdef GEMM_TYPE
   function scalars(alpha, beta)
      ELEMENT, intent(in), optional :: alpha, beta
      real(c_double) :: scalars(2)
      scalars = [1, 0]
      if (present(alpha)) scalars(1) = alpha
      if (present(beta)) scalars(2) = beta
   end function

   subroutine multiply_matrices(queue, a, b, c, transpose_a, transpose_b, alpha, beta, stat, &
                                batch_invariant)
      type(pumice_queue), intent(in) :: queue
      ELEMENT, intent(in), target :: a(:, :), b(:, :)
      ELEMENT, intent(inout), target :: c(:, :)
      logical, intent(in), optional :: transpose_a, transpose_b, batch_invariant
      ELEMENT, intent(in), optional :: alpha, beta
      integer, intent(out), optional :: stat
      call conclude(multiply(queue, GEMM_TYPE, matrix_view(a), matrix_view(b), matrix_view(c), &
                             transpose_a, transpose_b, batch_invariant, scalars(alpha, beta)), stat)
   end subroutine

   subroutine multiply_groups(queue, groups, a, b, c, transpose_a, transpose_b, alpha, beta, stat, &
                                batch_invariant)
      type(pumice_queue), intent(in) :: queue
      type(pumice_gemm_group), intent(in), contiguous, target :: groups(:)
      ELEMENT, intent(in), target :: a(..), b(..)
      ELEMENT, intent(inout), target :: c(..)
      logical, intent(in), optional :: transpose_a, transpose_b, batch_invariant
      ELEMENT, intent(in), optional :: alpha, beta
      integer, intent(out), optional :: stat
      call conclude(multiply(queue, GEMM_TYPE, array_view(a), array_view(b), array_view(c), &
                             transpose_a, transpose_b, batch_invariant, scalars(alpha, beta), &
                             groups), stat)
   end subroutine
#endif
#undef ELEMENT
#undef GEMM_TYPE
