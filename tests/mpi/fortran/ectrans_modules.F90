! The modules and the GEMM functions that take the place of ecTrans's, for OpenACC or for OpenMP.
module transform
   use, intrinsic :: iso_c_binding
   use buffered_allocator_mod
   use growing_allocator_mod
   use checks, only: check, queue
   use present_table, only: mapped, mapped_to
   use pumice, only: pumice_copy, pumice_queue_wait
   implicit none

#ifdef ACCGPU
   integer, parameter :: model = 1
#else
   integer, parameter :: model = 2
#endif
   type(growing_allocation_type), target :: growing

   interface
      subroutine hipblas_sgemm_wrapper(ta, tb, m, n, k, alpha, a, lda, a_step, b, ldb, b_step, &
                                       beta, c, ldc, c_step, count, stream, alloc) bind(c)
         import
         character(kind=c_char), value :: ta, tb
         integer(c_int), value :: m, n, k, lda, a_step, ldb, b_step, ldc, c_step, count
         real(c_float), value :: alpha, beta
         type(c_ptr), value :: a, b, c, alloc
         integer(c_size_t) :: stream
      end subroutine
      subroutine hipblas_dgemm_wrapper_grouped(resolution, site, ta, tb, m, n, k, alpha, a, lda, &
                                               a_offsets, b, ldb, b_offsets, beta, c, ldc, &
                                               c_offsets, count, stream, alloc) bind(c)
         import
         character(kind=c_char), value :: ta, tb
         integer(c_int), value :: resolution, site, m, lda, ldc, count
         integer(c_int) :: n(*), k(*), ldb(*)
         integer(c_int64_t) :: a_offsets(*), b_offsets(*), c_offsets(*)
         real(c_double), value :: alpha, beta
         type(c_ptr), value :: a, b, c, alloc
         integer(c_size_t) :: stream
      end subroutine
   end interface

   integer, parameter :: z = c_size_t, side = 4, cells = 3*side*side
   type(buffered_allocator) :: allocator
   type(allocation_reservation_handle) :: room
   integer(c_size_t) :: default_stream = 0

contains

   ! What HOST_DATA USE_DEVICE gives.
   type(c_ptr) function device_address(host)
      type(c_ptr), intent(in) :: host
      device_address = transfer(transfer(host, 0_z) - transfer(mapped(model), 0_z) &
                                + transfer(mapped_to(model), 0_z), host)
   end function

   subroutine instantiate(bytes)
      integer, intent(in) :: bytes
      allocator = make_buffered_allocator()
      room = reserve(allocator, 1000_z, 'in front')
      room = reserve(allocator, int(bytes, z))
      call instantiate_allocator(allocator, growing)
      call check(associated(allocator%ptr, growing), 'ALLOCATOR%PTR')
   end subroutine

   function numbers()
      real(c_double) :: numbers(side, side, 3)
      integer :: i
      numbers = reshape([(mod(i*i, 11), i=1, cells)], shape(numbers))
   end function

   ! Two products of transposed matrices, which share their B.
   subroutine batch()
      real(c_float), pointer :: whole(:), x(:, :, :)
      real(c_float) :: given(side, side, 3), found(side, side, 3)
      integer :: i
      call instantiate(8*cells)
      call assign_ptr(whole, get_allocation(allocator, room), 1_z, 8_z*cells, set_value=.true.)
      call c_f_pointer(device_address(c_loc(whole)), x, [side, side, 6])
      given = real(numbers(), c_float)
      call pumice_copy(queue, x(:, :, :3), given)
      call hipblas_sgemm_wrapper('T', 'N', side, side, side, 2., c_loc(x), side, side*side, &
                                 c_loc(x(1, 1, 3)), side, 0, 0., c_loc(x(1, 1, 4)), side, &
                                 side*side, 2, default_stream, c_loc(allocator%ptr))
      call pumice_queue_wait(growing%queue)
      call pumice_copy(queue, found, x(:, :, 4:))
      do i = 1, 2
         call check(all(nint(found(:, :, i) - 2*matmul(transpose(given(:, :, i)), given(:, :, 3))) &
                        == 0), 'a batch')
      end do
      call check(all(transfer(found(:, :, 3), [0]) == -1), 'SET_VALUE')
   end subroutine

   ! C's first two columns get a product, and its third is of an empty group.
   subroutine groups()
      real(c_double), pointer :: whole(:), x(:, :, :)
      real(c_double) :: expected(side, side, 3), found(side, side, 3)
      call instantiate(80000)
      call assign_ptr(whole, get_allocation(allocator, room), 9_z, 8_z*cells)
      call c_f_pointer(device_address(c_loc(whole)), x, shape(found))
      expected = numbers()
      call pumice_copy(queue, x, expected)
      call hipblas_dgemm_wrapper_grouped(1, 11, 'N', 'T', side, [1, 2], [0, 3], 1d0, c_loc(x), side, &
                                         [0_z, 4_z], c_loc(x(1, 1, 2)), [side, side], [0_z, 1_z], &
                                         0d0, c_loc(x(1, 1, 3)), side, [8_z, 0_z], 2, &
                                         default_stream, c_loc(allocator%ptr))
      call pumice_copy(queue, found, x)
      expected(:, :2, 3) = matmul(expected(:, 2:, 1), transpose(expected(2:3, :3, 2)))
      call check(all(nint(found - expected) == 0), 'groups')
   end subroutine
end module

program ectrans_modules
   use, intrinsic :: iso_c_binding
   use checks
   use present_table, only: mapped, mapped_to, sample
   use transform, only: batch, groups, growing, model
   implicit none
   integer(int8), pointer :: byte(:)
   type(pumice_device_info) :: info

   call open_all()
   call pumice_device_describe(device, info)
   call pumice_arena_get(arena, plan(1), byte)
   sample = c_loc(byte)
   call batch()
   call groups()
   call check(c_associated(mapped(model), mapped_to(model)) .neqv. &
              (model == 1 .and. info%backend /= pumice_cpu), 'only OpenACC has a twin, on a GPU')
   call destroy_growing_allocator(growing)
   call check(.not. c_associated(mapped(model)), 'the end of the block')
   call close_all()
end program
