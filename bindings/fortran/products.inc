! The body of a module of pumice_gemm's forms, for arrays of type OPERAND into one of type OUTPUT.
! C_TYPES are C's names for the two. With SCALED the operands are bytes, of any format.
   use pumice_c
   use pumice_runtime
   use pumice_views
   use pumice_shapes
   use pumice_arrays
   implicit none
   private

   public :: pumice_gemm
   interface pumice_gemm
      module procedure multiply_matrices, multiply_by_ends
#ifndef SCALED
      module procedure multiply_groups
#endif
   end interface

contains

#ifdef SCALED
#define LAST_ARGUMENTS a_scale, b_scale, a_format, b_format
#else
#define LAST_ARGUMENTS conjugate_a, conjugate_b
#endif

   type(gemm_job) function options(transpose_a, transpose_b, alpha, beta, batch_invariant, &
                                  LAST_ARGUMENTS) result(job)
#include "product_options.inc"
      integer(c_int), parameter :: types(2) = C_TYPES
      job%params%type = types(1)
      job%params%c_type = types(2)
      job%params%transpose_a = is_set(transpose_a)
      job%params%transpose_b = is_set(transpose_b)
      if (present(alpha)) job%alpha = alpha
      if (present(beta)) job%beta = beta
      if (is_set(batch_invariant)) job%params%flags = c_batch_invariant
#ifdef SCALED
      job%params%type = given_or(pumice_i8, a_format)
      job%params%b_type = given_or(int(job%params%type), b_format)
      if (present(a_scale)) job%scales(1) = tensor_of(view_of(a_scale), shape(a_scale, i8))
      if (present(b_scale)) job%scales(2) = tensor_of(view_of(b_scale), shape(b_scale, i8))
#else
      job%params%conjugate_a = is_set(conjugate_a)
      job%params%conjugate_b = is_set(conjugate_b)
#endif
   end function

   subroutine multiply_matrices(queue, a, b, c, transpose_a, transpose_b, alpha, beta, stat, &
                                batch_invariant, LAST_ARGUMENTS)
      type(pumice_queue), intent(in) :: queue
      OPERAND, intent(in), target :: a(:, :), b(:, :)
      OUTPUT, intent(inout), target :: c(:, :)
      integer, intent(out), optional :: stat
#include "product_options.inc"
      type(gemm_job) :: job
      job = options(transpose_a, transpose_b, alpha, beta, batch_invariant, LAST_ARGUMENTS)
      call conclude(run_matrices(queue, job, matrix_of(a), matrix_of(b), matrix_of(c)), stat)
   end subroutine

   subroutine multiply_by_ends(queue, ends, a, b, c, transpose_a, transpose_b, alpha, beta, stat, &
                               batch_invariant, LAST_ARGUMENTS)
      type(pumice_queue), intent(in) :: queue
      integer(c_int32_t), intent(in), target :: ends(:)
      OPERAND, intent(in), target :: a(..), b(..)
      OUTPUT, intent(inout), target :: c(..)
      integer, intent(out), optional :: stat
#include "product_options.inc"
      type(gemm_job) :: job
      job = options(transpose_a, transpose_b, alpha, beta, batch_invariant, LAST_ARGUMENTS)
      call conclude(run_by_ends(queue, job, view_of(ends), [tensor_of(view_of(a), shape(a, i8)), &
                    tensor_of(view_of(b), shape(b, i8)), tensor_of(view_of(c), shape(c, i8))]), stat)
   end subroutine

#ifndef SCALED
   subroutine multiply_groups(queue, groups, a, b, c, transpose_a, transpose_b, alpha, beta, stat, &
                              batch_invariant, LAST_ARGUMENTS)
      type(pumice_queue), intent(in) :: queue
      type(pumice_gemm_group), intent(in), contiguous, target :: groups(:)
      OPERAND, intent(in), target :: a(..), b(..)
      OUTPUT, intent(inout), target :: c(..)
      integer, intent(out), optional :: stat
#include "product_options.inc"
      type(gemm_job) :: job
      job = options(transpose_a, transpose_b, alpha, beta, batch_invariant, LAST_ARGUMENTS)
      call conclude(run_groups(queue, job, groups, view_of(a), view_of(b), view_of(c)), stat)
   end subroutine
#endif
#undef OPERAND
#undef OUTPUT
#undef C_TYPES
#undef SCALED
#undef LAST_ARGUMENTS
