! Products of arrays whose type has been taken off: their shapes become C's parameters.
module pumice_shapes
   use pumice_c
   use pumice_runtime
   use pumice_views
   implicit none
   private
   public :: tensor_of, run_matrices, run_groups, run_by_ends

   integer(i8), parameter :: scale_block = 128

   ! A contiguous array. Extents past its rank are 1, and one that is absent has no rank.
   type, public :: tensor
      type(view) :: whole
      integer :: rank = -1
      integer(i8) :: extents(3) = 1
   end type

   type, public :: gemm_job
      type(c_gemm_params) :: params
      complex(c_double_complex) :: alpha = 1, beta = 0
      type(tensor) :: scales(2)
   end type

contains

   type(tensor) function tensor_of(whole, extents) result(array)
      type(view), intent(in) :: whole
      integer(i8), intent(in) :: extents(:)
      array%whole = whole
      array%rank = size(extents)
      if (array%rank <= size(array%extents)) array%extents(:array%rank) = extents
   end function

   integer(c_int) function set_shape(params, a, b, c) result(status)
      type(c_gemm_params), intent(inout) :: params
      type(view), intent(in) :: a, b, c
      integer(i8) :: left(2), right(2)
      left = oriented(a%rows, a%columns, params%transpose_a)
      right = oriented(b%rows, b%columns, params%transpose_b)
      params%m = left(1)
      params%k = left(2)
      params%n = right(2)
      params%lda = a%pitch/a%element_bytes
      params%ldb = b%pitch/b%element_bytes
      params%ldc = c%pitch/c%element_bytes
      status = pumice_ok
      if (any([right(1), c%rows, c%columns] /= [params%k, params%m, params%n])) &
         status = invalid('the shapes do not conform: `a` is '//shape_of(a)//', `b` '//shape_of(b) &
                          //' and `c` '//shape_of(c))
   end function

   function oriented(rows, columns, transposed) result(extents)
      integer(i8), intent(in) :: rows, columns
      logical(c_bool), intent(in) :: transposed
      integer(i8) :: extents(2)
      extents = merge([columns, rows], [rows, columns], logical(transposed))
   end function

   ! What C refuses anyway, such as a negative size, is left to it.
   logical function overruns(array, offset, extents, leading)
      type(view), intent(in) :: array
      integer(i8), intent(in) :: offset, extents(2), leading
      overruns = .false.
      if (any(extents <= 0) .or. offset < 0 .or. any([extents, leading] > huge(0_c_int))) return
      overruns = (extents(2) - 1)*max(leading, extents(1)) + extents(1) > array%rows - offset
   end function

   integer(c_int) function set_groups(params, groups, a, b, c) result(status)
      type(c_gemm_params), intent(inout) :: params
      type(pumice_gemm_group), intent(in), contiguous, target :: groups(:)
      type(view), intent(in) :: a, b, c
      character :: name
      integer(i8) :: i
      params%group_count = size(groups, kind=i8)
      params%groups = c_loc(nowhere)
      if (size(groups) > 0) params%groups = c_loc(groups)
      status = pumice_ok
      do i = 1, params%group_count
         associate (g => groups(i))
            name = ''
            if (g%m == 0 .or. g%n == 0) cycle
            if (overruns(c, g%c_offset, [g%m, g%n], g%ldc)) name = 'c'
            if (overruns(b, g%b_offset, oriented(g%k, g%n, params%transpose_b), g%ldb)) name = 'b'
            if (overruns(a, g%a_offset, oriented(g%m, g%k, params%transpose_a), g%lda)) name = 'a'
         end associate
         if (name == '') cycle
         status = invalid('groups('//decimal(i)//') reaches past the end of `'//name//'`')
         return
      end do
   end function

   ! ---- Scales ----

   ! The lines or the k that share a factor, if there are that many factors for them, or else -1.
   integer(i8) function sharing(factors, extent)
      integer(i8), intent(in) :: factors, extent
      sharing = -1
      if (factors == (extent + scale_block - 1)/scale_block) sharing = scale_block
      if (factors == 1) sharing = 0
   end function

   ! An array of factors is by lines and then by k. With `products`, a last dimension counts those.
   integer(c_int) function set_scale(scale, name, array, lines, k, products) result(status)
      type(c_gemm_scale), intent(out) :: scale
      character(*), intent(in) :: name
      type(tensor), intent(in) :: array
      integer(i8), intent(in) :: lines, k, products
      integer(i8) :: extents(3)
      integer :: rank
      status = check_views([name], [array%whole])
      if (status /= pumice_ok) return
      extents = array%extents
      rank = array%rank
      if (products >= 0 .and. rank > 0 .and. rank <= 3) then
         if (extents(rank) /= products) then
            status = invalid('the last dimension of `'//name//'` must be as long as `ends`')
            return
         end if
         extents(rank) = 1
         rank = rank - 1
         scale%step = extents(1)*extents(2)
      end if
      scale%size = c_sizeof(scale)
      scale%data = array%whole%address
      scale%lines = merge(1_i8, sharing(extents(1), lines), extents(1) == lines)
      scale%depth = sharing(extents(2), k)
      scale%line_stride = 1
      scale%depth_stride = extents(1)
      if (rank > 2 .or. min(scale%lines, scale%depth) < 0) &
         status = invalid('the shape of `'//name//'` does not suit '//decimal(lines)//' lines of ' &
                          //decimal(k)//' values')
   end function

   ! ---- The three forms ----

   integer(c_int) function run(queue, job, a, b, c, batch) result(status)
      type(pumice_queue), intent(in) :: queue
      type(gemm_job), intent(in) :: job
      type(view), intent(in) :: a, b, c
      type(c_gemm_batch), intent(in), optional, target :: batch
      type(c_gemm_params) :: params
      type(c_gemm_scale), target :: scales(2)
      real(c_double), target :: alpha
      integer(i8) :: products(2) ! that have factors of their own, or -1
      params = job%params
      params%size = c_sizeof(params)
      params%a = a%address
      params%b = b%address
      params%c = c%address
      alpha = real(job%alpha)
      params%alpha = c_loc(alpha)
      params%alpha_imaginary = aimag(job%alpha)
      params%beta = real(job%beta)
      params%beta_imaginary = aimag(job%beta)
      products = -1
      if (present(batch)) then
         params%batch = c_loc(batch)
         where ([c_ragged_m, c_ragged_n] /= batch%ragged) products = batch%count
      end if
      status = pumice_ok
      if (job%scales(1)%rank >= 0) then
         status = set_scale(scales(1), 'a_scale', job%scales(1), params%m, params%k, products(1))
         params%a_scale = c_loc(scales(1))
      end if
      if (job%scales(2)%rank >= 0 .and. status == pumice_ok) then
         status = set_scale(scales(2), 'b_scale', job%scales(2), params%n, params%k, products(2))
         params%b_scale = c_loc(scales(2))
      end if
      if (status == pumice_ok) status = c_gemm(queue%pointer, params)
   end function

   integer(c_int) function run_matrices(queue, job, a, b, c, batch) result(status)
      type(pumice_queue), intent(in) :: queue
      type(gemm_job), intent(inout) :: job
      type(view), intent(in) :: a, b, c
      type(c_gemm_batch), intent(in), optional :: batch
      status = check_views(['a', 'b', 'c'], [a, b, c])
      if (status == pumice_ok) status = set_shape(job%params, a, b, c)
      if (status == pumice_ok) status = run(queue, job, a, b, c, batch)
   end function

   integer(c_int) function run_groups(queue, job, groups, a, b, c) result(status)
      type(pumice_queue), intent(in) :: queue
      type(gemm_job), intent(inout) :: job
      type(pumice_gemm_group), intent(in), contiguous, target :: groups(:)
      type(view), intent(in) :: a, b, c
      status = check_views(['a', 'b', 'c'], [a, b, c])
      if (status == pumice_ok) status = set_groups(job%params, groups, a, b, c)
      if (status == pumice_ok) status = run(queue, job, a, b, c)
   end function

   type(view) function first_matrix(array) result(matrix)
      type(tensor), intent(in) :: array
      matrix = array%whole
      matrix%rows = array%extents(1)
      matrix%columns = array%extents(2)
      matrix%pitch = matrix%rows*matrix%element_bytes
   end function

   ! One of A, B and C has a matrix for each end. The ends divide the size that it lacks.
   integer(c_int) function run_by_ends(queue, job, ends, arrays) result(status)
      type(pumice_queue), intent(in) :: queue
      type(gemm_job), intent(inout) :: job
      type(view), intent(in) :: ends
      type(tensor), intent(in) :: arrays(3)
      integer(c_int), parameter :: lacked(3) = [c_ragged_n, c_ragged_m, c_ragged_k]
      integer(i8) :: steps(3)
      integer :: stack
      type(c_gemm_batch) :: batch
      stack = maxloc(arrays%rank, 1)
      steps = 0
      steps(stack) = product(arrays(stack)%extents(:2))
      status = check_views(['ends'], [ends])
      if (count(arrays%rank == 2) /= 2 .or. arrays(stack)%rank /= 3) then
         status = invalid('with `ends`, one of `a`, `b` and `c` must have rank 3, and two rank 2')
      else if (arrays(stack)%extents(3) /= ends%rows) then
         status = invalid('there are '//decimal(ends%rows)//' ends, and `'//'abc'(stack:stack) &
                          //'` has '//decimal(arrays(stack)%extents(3))//' matrices')
      end if
      if (status /= pumice_ok) return
      batch = c_gemm_batch(c_sizeof(batch), ends%rows, steps(1), steps(2), steps(3), &
                           ends=ends%address, ragged=lacked(stack))
      status = run_matrices(queue, job, first_matrix(arrays(1)), first_matrix(arrays(2)), &
                            first_matrix(arrays(3)), batch)
   end function
end module
