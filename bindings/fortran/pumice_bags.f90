! Embedding bags over one table. A row of C's is a column here, so a table is `table(width, rows)`.
module pumice_bags
   use pumice_c
   use pumice_runtime, only: pumice_queue
   use pumice_views, only: view, check_views, shape_of
   use pumice_arrays, only: view_of, matrix_of
   implicit none
   private

   public :: pumice_pool_sum, pumice_pool_mean, pumice_pool_max, pumice_pool_none, pumice_embed

   enum, bind(c)
      enumerator :: pumice_pool_sum = 0, pumice_pool_mean, pumice_pool_max, pumice_pool_none
   end enum

   interface pumice_embed
      module procedure embed_int32, embed_int64
   end interface

contains

   subroutine embed_int32(queue, table, indices, output, offsets, weights, pooling, stat)
      type(pumice_queue), intent(in) :: queue
      real(c_float), intent(in), target :: table(:, :)
      integer(c_int32_t), intent(in), target :: indices(..)
      real(c_float), intent(inout), target :: output(:, :)
      integer(c_int32_t), intent(in), target, optional :: offsets(:)
      real(c_float), intent(in), target, optional :: weights(..)
      integer, intent(in), optional :: pooling
      integer, intent(out), optional :: stat
      type(view) :: starts
      if (present(offsets)) starts = view_of(offsets)
      call conclude(embed(queue, matrix_of(table), view_of(indices), c_i32, matrix_of(output), &
                          starts, weights, pooling), stat)
   end subroutine

   subroutine embed_int64(queue, table, indices, output, offsets, weights, pooling, stat)
      type(pumice_queue), intent(in) :: queue
      real(c_float), intent(in), target :: table(:, :)
      integer(c_int64_t), intent(in), target :: indices(..)
      real(c_float), intent(inout), target :: output(:, :)
      integer(c_int64_t), intent(in), target, optional :: offsets(:)
      real(c_float), intent(in), target, optional :: weights(..)
      integer, intent(in), optional :: pooling
      integer, intent(out), optional :: stat
      type(view) :: starts
      if (present(offsets)) starts = view_of(offsets)
      call conclude(embed(queue, matrix_of(table), view_of(indices), c_i64, matrix_of(output), &
                          starts, weights, pooling), stat)
   end subroutine

   integer(c_int) function check_shapes(table, indices, output, factors, pooling) result(status)
      type(view), intent(in) :: table, indices, output
      integer(i8), intent(in) :: factors
      integer(c_int), intent(in) :: pooling
      status = pumice_ok
      if (output%rows /= table%rows) then
         status = invalid('`table` is '//shape_of(table)//', and `output` '//shape_of(output) &
                          //': their first extents must be equal')
      else if (pooling == pumice_pool_none .and. output%columns /= indices%rows) then
         status = invalid('without pooling `output` needs a column for each of the ' &
                          //decimal(indices%rows)//' indices, and is '//shape_of(output))
      else if (factors /= indices%rows) then
         status = invalid('there are '//decimal(factors)//' weights for '//decimal(indices%rows) &
                          //' indices')
      end if
   end function

   integer(c_int) function embed(queue, table, indices, index_type, output, offsets, weights, &
                                 pooling) result(status)
      type(pumice_queue), intent(in) :: queue
      type(view), intent(in) :: table, indices, output, offsets
      integer(c_int), intent(in) :: index_type
      real(c_float), intent(in), target, optional :: weights(..)
      integer, intent(in), optional :: pooling
      type(view) :: factors
      type(c_table), target :: described
      type(c_embed_params) :: params
      factors%rows = indices%rows
      if (present(weights)) factors = view_of(weights)
      described = c_table(c_sizeof(described), table%address, table%columns, table%rows, &
                          table%pitch/table%element_bytes, c_f32)
      params = c_embed_params(c_sizeof(params), c_loc(described), 1, output%columns, &
                              indices%address, indices%rows, offsets%address, offsets%rows, &
                              index_type, 0, factors%address, &
                              output%address, output%pitch/output%element_bytes, c_f32, &
                              given_or(pumice_pool_sum, pooling))
      status = check_views(['table  ', 'indices', 'output ', 'offsets', 'weights'], &
                           [table, indices, output, offsets, factors])
      if (status == pumice_ok) &
         status = check_shapes(table, indices, output, factors%rows, params%pooling)
      if (status == pumice_ok) status = c_embed(queue%pointer, params)
   end function
end module
