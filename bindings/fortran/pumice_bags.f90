! Embedding bags over one table, and its training. A row of C's is a column here, so a table is
! `table(width, rows)`.
module pumice_bags
   use pumice_c
   use pumice_runtime, only: pumice_queue
   use pumice_views, only: view, check_views, shape_of
   use pumice_arrays, only: view_of, matrix_of
   implicit none
   private

   public :: pumice_pool_sum, pumice_pool_mean, pumice_pool_max, pumice_pool_none, pumice_embed
   public :: pumice_sgd, pumice_adagrad, pumice_rowwise_adagrad, pumice_adam, pumice_partial_rowwise_adam
   public :: pumice_decay_decoupled, pumice_decay_l2, pumice_optimizer, pumice_embed_backward

   enum, bind(c)
      enumerator :: pumice_pool_sum = 0, pumice_pool_mean, pumice_pool_max, pumice_pool_none
      enumerator :: pumice_sgd = 1, pumice_adagrad, pumice_rowwise_adagrad, pumice_adam, &
         pumice_partial_rowwise_adam
      enumerator :: pumice_decay_decoupled = 0, pumice_decay_l2
   end enum

   ! The settings of pumice_backward_params, which pumice/train.h explains.
   type :: pumice_optimizer
      integer :: method
      real(c_float) :: learning_rate
      real(c_float) :: epsilon = 1e-8_c_float
      real(c_double) :: beta1 = 0.9_c_double, beta2 = 0.999_c_double
      real(c_float) :: weight_decay = 0
      integer :: decay_mode = pumice_decay_decoupled
      real(c_float) :: max_gradient = 0
   end type

   ! What the forward and the backward pass are both given.
   type :: lookup
      type(view) :: table, indices, offsets, weights
      type(view) :: output ! or its gradient
      integer(c_int) :: pooling
      logical :: skips
   end type

   interface pumice_embed
      module procedure embed_int32, embed_int64, embed_real64_int32, embed_real64_int64
   end interface
   interface pumice_embed_backward
      module procedure train_int32, train_int64
   end interface

contains

   subroutine embed_int32(queue, table, indices, output, offsets, weights, pooling, stat, &
                          skip_bad_indices, skipped)
      type(pumice_queue), intent(in) :: queue
      real(c_float), intent(in), target :: table(:, :)
      integer(c_int32_t), intent(in), target :: indices(..)
      real(c_float), intent(inout), target :: output(:, :)
      integer(c_int32_t), intent(in), target, optional :: offsets(:)
      real(c_float), intent(in), target, optional :: weights(..)
      integer, intent(in), optional :: pooling
      integer, intent(out), optional :: stat
      logical, intent(in), optional :: skip_bad_indices
      integer(c_int64_t), intent(inout), target, optional :: skipped
      type(lookup) :: bags
      bags = lookup_of(matrix_of(table), view_of(indices), matrix_of(output), pooling, &
                       skip_bad_indices)
      if (present(offsets)) bags%offsets = view_of(offsets)
      if (present(weights)) bags%weights = view_of(weights)
      call conclude(embed(queue, bags, skipped), stat)
   end subroutine

   subroutine embed_int64(queue, table, indices, output, offsets, weights, pooling, stat, &
                          skip_bad_indices, skipped)
      type(pumice_queue), intent(in) :: queue
      real(c_float), intent(in), target :: table(:, :)
      integer(c_int64_t), intent(in), target :: indices(..)
      real(c_float), intent(inout), target :: output(:, :)
      integer(c_int64_t), intent(in), target, optional :: offsets(:)
      real(c_float), intent(in), target, optional :: weights(..)
      integer, intent(in), optional :: pooling
      integer, intent(out), optional :: stat
      logical, intent(in), optional :: skip_bad_indices
      integer(c_int64_t), intent(inout), target, optional :: skipped
      type(lookup) :: bags
      bags = lookup_of(matrix_of(table), view_of(indices), matrix_of(output), pooling, &
                       skip_bad_indices)
      if (present(offsets)) bags%offsets = view_of(offsets)
      if (present(weights)) bags%weights = view_of(weights)
      call conclude(embed(queue, bags, skipped), stat)
   end subroutine

   subroutine embed_real64_int32(queue, table, indices, output, offsets, weights, pooling, stat, &
                                 skip_bad_indices, skipped)
      type(pumice_queue), intent(in) :: queue
      real(c_double), intent(in), target :: table(:, :)
      integer(c_int32_t), intent(in), target :: indices(..)
      real(c_double), intent(inout), target :: output(:, :)
      integer(c_int32_t), intent(in), target, optional :: offsets(:)
      real(c_double), intent(in), target, optional :: weights(..)
      integer, intent(in), optional :: pooling
      integer, intent(out), optional :: stat
      logical, intent(in), optional :: skip_bad_indices
      integer(c_int64_t), intent(inout), target, optional :: skipped
      type(lookup) :: bags
      bags = lookup_of(matrix_of(table), view_of(indices), matrix_of(output), pooling, &
                       skip_bad_indices)
      if (present(offsets)) bags%offsets = view_of(offsets)
      if (present(weights)) bags%weights = view_of(weights)
      call conclude(embed(queue, bags, skipped), stat)
   end subroutine

   subroutine embed_real64_int64(queue, table, indices, output, offsets, weights, pooling, stat, &
                                 skip_bad_indices, skipped)
      type(pumice_queue), intent(in) :: queue
      real(c_double), intent(in), target :: table(:, :)
      integer(c_int64_t), intent(in), target :: indices(..)
      real(c_double), intent(inout), target :: output(:, :)
      integer(c_int64_t), intent(in), target, optional :: offsets(:)
      real(c_double), intent(in), target, optional :: weights(..)
      integer, intent(in), optional :: pooling
      integer, intent(out), optional :: stat
      logical, intent(in), optional :: skip_bad_indices
      integer(c_int64_t), intent(inout), target, optional :: skipped
      type(lookup) :: bags
      bags = lookup_of(matrix_of(table), view_of(indices), matrix_of(output), pooling, &
                       skip_bad_indices)
      if (present(offsets)) bags%offsets = view_of(offsets)
      if (present(weights)) bags%weights = view_of(weights)
      call conclude(embed(queue, bags, skipped), stat)
   end subroutine

   subroutine train_int32(queue, table, indices, gradient, optimizer, offsets, weights, pooling, &
                          optimizer_state, exp_avg, exp_avg_sq, step, weight_gradients, &
                          skip_bad_indices, stat)
      type(pumice_queue), intent(in) :: queue
      real(c_float), intent(inout), target :: table(:, :)
      integer(c_int32_t), intent(in), target :: indices(..)
      real(c_float), intent(in), target :: gradient(:, :)
      type(pumice_optimizer), intent(in) :: optimizer
      integer(c_int32_t), intent(in), target, optional :: offsets(:)
      real(c_float), intent(in), target, optional :: weights(..)
      integer, intent(in), optional :: pooling
      real(c_float), intent(inout), target, optional :: optimizer_state(..), exp_avg(..), exp_avg_sq(..)
      integer(c_int64_t), intent(inout), target, optional :: step
      real(c_float), intent(inout), target, optional :: weight_gradients(..)
      logical, intent(in), optional :: skip_bad_indices
      integer, intent(out), optional :: stat
      type(lookup) :: bags
      bags = lookup_of(matrix_of(table), view_of(indices), matrix_of(gradient), pooling, &
                       skip_bad_indices)
      if (present(offsets)) bags%offsets = view_of(offsets)
      if (present(weights)) bags%weights = view_of(weights)
      call conclude(train(queue, bags, optimizer, optimizer_state, exp_avg, exp_avg_sq, step, &
                          weight_gradients), stat)
   end subroutine

   subroutine train_int64(queue, table, indices, gradient, optimizer, offsets, weights, pooling, &
                          optimizer_state, exp_avg, exp_avg_sq, step, weight_gradients, &
                          skip_bad_indices, stat)
      type(pumice_queue), intent(in) :: queue
      real(c_float), intent(inout), target :: table(:, :)
      integer(c_int64_t), intent(in), target :: indices(..)
      real(c_float), intent(in), target :: gradient(:, :)
      type(pumice_optimizer), intent(in) :: optimizer
      integer(c_int64_t), intent(in), target, optional :: offsets(:)
      real(c_float), intent(in), target, optional :: weights(..)
      integer, intent(in), optional :: pooling
      real(c_float), intent(inout), target, optional :: optimizer_state(..), exp_avg(..), exp_avg_sq(..)
      integer(c_int64_t), intent(inout), target, optional :: step
      real(c_float), intent(inout), target, optional :: weight_gradients(..)
      logical, intent(in), optional :: skip_bad_indices
      integer, intent(out), optional :: stat
      type(lookup) :: bags
      bags = lookup_of(matrix_of(table), view_of(indices), matrix_of(gradient), pooling, &
                       skip_bad_indices)
      if (present(offsets)) bags%offsets = view_of(offsets)
      if (present(weights)) bags%weights = view_of(weights)
      call conclude(train(queue, bags, optimizer, optimizer_state, exp_avg, exp_avg_sq, step, &
                          weight_gradients), stat)
   end subroutine

   ! ---- Both passes ----

   ! Until they are given, the weights are none, and as many as the indices.
   type(lookup) function lookup_of(table, indices, output, pooling, skips)
      type(view), intent(in) :: table, indices, output
      integer, intent(in), optional :: pooling
      logical, intent(in), optional :: skips
      lookup_of = lookup(table, indices, view(), view(rows=indices%rows), output, &
                         given_or(pumice_pool_sum, pooling), logical(is_set(skips)))
   end function

   ! `name` is the output's.
   integer(c_int) function check_lookup(bags, name) result(status)
      type(lookup), intent(in) :: bags
      character(*), intent(in) :: name
      character(8) :: names(5)
      names = ['table  ', 'indices', '       ', 'offsets', 'weights']
      names(3) = name
      status = check_views(names, [bags%table, bags%indices, bags%output, bags%offsets, bags%weights])
      if (status /= pumice_ok) return
      if (bags%output%rows /= bags%table%rows) then
         status = invalid('`table` is '//shape_of(bags%table)//', and `'//name//'` ' &
                          //shape_of(bags%output)//': their first extents must be equal')
      else if (bags%pooling == pumice_pool_none .and. bags%output%columns /= bags%indices%rows) then
         status = invalid('without pooling `'//name//'` needs a column for each of the ' &
                          //decimal(bags%indices%rows)//' indices, and is '//shape_of(bags%output))
      else if (bags%weights%rows /= bags%indices%rows) then
         status = invalid('there are '//decimal(bags%weights%rows)//' weights for ' &
                          //decimal(bags%indices%rows)//' indices')
      end if
   end function

   ! `params` points to `table`.
   subroutine describe(bags, table, params)
      type(lookup), intent(in) :: bags
      type(c_table), intent(out), target :: table
      type(c_embed_params), intent(out) :: params
      integer(c_int) :: real_type
      real_type = merge(c_f64, c_f32, bags%table%element_bytes == 8)
      table = c_table(c_sizeof(table), bags%table%address, bags%table%columns, bags%table%rows, &
                      bags%table%pitch/bags%table%element_bytes, real_type)
      params = c_embed_params(c_sizeof(params), c_loc(table), 1, bags%output%columns, &
                              bags%indices%address, bags%indices%rows, &
                              bags%offsets%address, bags%offsets%rows, &
                              merge(c_i64, c_i32, bags%indices%element_bytes == 8), 0, c_null_ptr, &
                              bags%output%address, bags%output%pitch/bags%output%element_bytes, &
                              real_type, bags%pooling, index_policy=merge(1, 0, bags%skips))
      if (real_type == c_f64) then
         params%weights_f64 = bags%weights%address
      else
         params%weights = bags%weights%address
      end if
   end subroutine

   ! ---- Forward ----

   integer(c_int) function embed(queue, bags, skipped) result(status)
      type(pumice_queue), intent(in) :: queue
      type(lookup), intent(in) :: bags
      integer(c_int64_t), intent(inout), target, optional :: skipped
      type(c_table), target :: table
      type(c_embed_params) :: params
      call describe(bags, table, params)
      if (present(skipped)) params%skipped = c_loc(skipped)
      status = check_lookup(bags, 'output')
      if (status == pumice_ok) status = c_embed(queue%pointer, params)
   end function

   ! ---- Backward ----

   ! Gives an optional array's address. Unless `status` is a failure already, it checks its size.
   subroutine locate(name, array, elements, address, status)
      character(*), intent(in) :: name
      real(c_float), intent(inout), target, optional :: array(..)
      integer(i8), intent(in) :: elements
      type(c_ptr), intent(inout) :: address
      integer(c_int), intent(inout) :: status
      type(view) :: whole
      if (.not. present(array) .or. status /= pumice_ok) return
      whole = view_of(array)
      address = whole%address
      status = check_views([name], [whole])
      if (status == pumice_ok .and. whole%rows /= elements) &
         status = invalid('`'//name//'` has '//decimal(whole%rows)//' elements, and needs ' &
                          //decimal(elements))
   end subroutine

   integer(c_int) function train(queue, bags, optimizer, optimizer_state, exp_avg, exp_avg_sq, step, &
                                 weight_gradients) result(status)
      type(pumice_queue), intent(in) :: queue
      type(lookup), intent(in) :: bags
      type(pumice_optimizer), intent(in) :: optimizer
      real(c_float), intent(inout), target, optional :: optimizer_state(..), exp_avg(..), exp_avg_sq(..)
      integer(c_int64_t), intent(inout), target, optional :: step
      real(c_float), intent(inout), target, optional :: weight_gradients(..)
      type(c_table), target :: table
      type(c_embed_params), target :: forward
      type(c_backward_params) :: params
      integer(i8) :: elements, squares
      call describe(bags, table, forward)
      params = c_backward_params(c_sizeof(params), c_loc(forward), forward%output, &
                                 forward%output_stride, c_f32, optimizer%method, &
                                 optimizer%learning_rate, optimizer%epsilon, &
                                 beta1=optimizer%beta1, beta2=optimizer%beta2, &
                                 weight_decay=optimizer%weight_decay, &
                                 decay_mode=optimizer%decay_mode, max_gradient=optimizer%max_gradient)
      elements = table%rows*table%columns
      squares = merge(table%rows, elements, &
                      any(optimizer%method == [pumice_rowwise_adagrad, pumice_partial_rowwise_adam]))
      if (present(step)) table%step = c_loc(step)
      status = check_lookup(bags, 'gradient')
      call locate('optimizer_state', optimizer_state, squares, table%optimizer_state, status)
      call locate('exp_avg', exp_avg, elements, table%exp_avg, status)
      call locate('exp_avg_sq', exp_avg_sq, squares, table%exp_avg_sq, status)
      call locate('weight_gradients', weight_gradients, forward%index_count, &
                  params%weight_gradients, status)
      if (status == pumice_ok) status = c_embed_backward(queue%pointer, params)
   end function
end module
