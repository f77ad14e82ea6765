! Devices, arenas, copies, GEMM and bags through the module, on the default device.
program calls
   use, intrinsic :: iso_c_binding
   use checks
   implicit none

   call open_all()
   call devices()
   call typed_pointers()
   call lifetimes_and_usage()
   call copies_and_fills()
   call matrices()
   call groups()
   call bags()
   call bags_of_real64()
   call training()
   call close_all()

contains

   subroutine devices()
      type(pumice_device) :: cpu
      type(pumice_device_info) :: info
      call pumice_device_open(cpu, 'cpu    ')
      call pumice_device_describe(cpu, info)
      call check(info%name == 'cpu' .and. len(info%name) == 3, 'the name')
      call check(info%backend == pumice_cpu .and. info%integrated, 'the backend')
      call check(info%compute_units > 0 .and. info%wave_size == 32, 'the units')
      call pumice_device_open(cpu, 'abacus', stat)
      call refused('"abacus" is not a device')
   end subroutine

   subroutine typed_pointers()
      type(pumice_reservation) :: room
      integer(int8), pointer :: bytes(:)
      integer(int32), pointer :: cube(:, :, :)
      complex(real64), pointer :: waves(:, :, :, :)
      real(real64), pointer :: line(:)
      room = plan(1003)
      call pumice_arena_get(arena, room, bytes)
      call pumice_arena_get(arena, room, line, offset=16_int64)
      call pumice_arena_get(arena, room, cube, [5, 10, 5])
      call pumice_arena_get(arena, room, waves, [2, 3, 2, 5], 32_int64)
      call check(size(bytes) == 1003 .and. size(line) == 123, 'arrays without a shape')
      call check(all(shape(cube) == [5, 10, 5]) .and. all(shape(waves) == [2, 3, 2, 5]), 'shapes')
      call check(c_associated(c_loc(line), c_loc(bytes(17))), 'an offset')
      call check(c_associated(c_loc(waves), c_loc(bytes(33))), 'an offset with a shape')

      call pumice_arena_get(arena, room, cube, [5, 10, 5], 4_int64, stat)
      call refused('does not fit in the 999 bytes')
      call check(.not. associated(cube), 'a refused pointer')
      call pumice_arena_get(arena, room, waves, [65536, 65536, 65536, 65536], stat=stat)
      call refused('does not fit')
      call pumice_arena_get(arena, room, line, [-3], stat=stat)
      call refused('an extent of -3')
      call pumice_arena_get(arena, room, line, offset=4_int64, stat=stat)
      call refused('an offset of 4 bytes')

      call pumice_arena_get(arena, plan(0), cube, [4, 0, 4])
      call check(associated(cube) .and. size(cube) == 0, 'an empty array')
      call pumice_arena_get(arena, room, line, stat=stat)
      call refused('stale')
   end subroutine

   subroutine lifetimes_and_usage()
      type(pumice_reservation) :: early, late
      type(pumice_arena_usage) :: usage
      real(real32), pointer :: first(:), second(:)
      call pumice_arena_reset(arena)
      call pumice_arena_reserve(arena, -1_int64, early, stat=stat)
      call refused('-1 bytes')
      call pumice_arena_reserve(arena, 4096_int64, early, name='early ', steps=[0, 1])
      call pumice_arena_reserve(arena, 2048_int64, late, pumice_memory_communication, steps=[2, 3])
      call pumice_arena_instantiate(arena)
      call pumice_arena_get(arena, early, first)
      call pumice_arena_step(arena, 2)
      call pumice_arena_get(arena, late, second)
      call check(c_associated(c_loc(first), c_loc(second)), 'sharing')
      call pumice_arena_get(arena, early, first, stat=stat)
      call refused('"early" is stale')
      call pumice_arena_read_usage(arena, pumice_memory_communication, usage)
      call check(usage%bytes == 2048 .and. usage%block_bytes == 2*1024*1024, 'usage by class')
      call pumice_arena_read_usage(arena, pumice_memory_device, usage, 'early')
      call check(usage%peak_bytes == 4096 .and. usage%planned_bytes == 4096, 'usage by name')
   end subroutine

   subroutine copies_and_fills()
      integer(int64), pointer :: grid(:, :)
      complex(real64), pointer :: waves(:)
      integer(int64) :: host(6, 5), expected(6, 5), i
      complex(real64) :: found(3)
      call pumice_arena_get(arena, plan(240), grid, [6, 5])
      host = reshape([(i, i=1, 30)], [6, 5])
      expected = -7
      expected(2:4, ::2) = host(4:6, 1:3)
      call pumice_fill(queue, grid, -7_int64)
      call pumice_copy_2d(queue, grid(2:4, ::2), host(4:6, 1:3))
      call pumice_copy(queue, host, grid)
      call check(all(host == expected), 'a copy of sections')

      call pumice_copy(queue, host(:, 1), grid, stat)
      call refused('`to` has 6 x 1 elements, and `from` 30 x 1')
      call pumice_copy(queue, host(1, :), grid(1:5, 1), stat)
      call refused('`to` is not contiguous')
      call pumice_copy_2d(queue, host(1:3, :), grid(::2, :), stat)
      call refused('`from` is not contiguous')
      call pumice_copy_2d(queue, host, grid(:, 5:1:-1), stat)
      call refused('`from` is not contiguous')

      call pumice_arena_get(arena, plan(48), waves)
      call pumice_fill(queue, waves, (2.0_real64, 2.0_real64))
      call pumice_copy(queue, found, waves)
      call check(all(abs(found - (2, 2)) < tiny(1.0)), 'a complex fill')
      call pumice_fill(queue, waves, (1.0_real64, 2.0_real64), stat)
      call refused('equal parts')
   end subroutine

   subroutine matrices()
      real(real32), pointer :: all_three(:, :)
      real(real32) :: host(40, 30), expected(40, 30)
      call random_number(host)
      call pumice_arena_get(arena, plan(4800), all_three, shape(host))
      call pumice_copy(queue, all_three, host)
      expected = host
      expected(21:27, 11:15) = 2*matmul(transpose(host(2:10, 1:7)), host(11:19, 21:25)) &
                               - host(21:27, 11:15)
      expected(31:39, 1:4) = matmul(host(2:10, 1:7), transpose(host(11:14, 21:27)))
      call pumice_gemm(queue, all_three(2:10, 1:7), all_three(11:19, 21:25), &
                       all_three(21:27, 11:15), transpose_a=.true., alpha=2.0, beta=-1.0)
      call pumice_gemm(queue, all_three(2:10, 1:7), all_three(11:14, 21:27), &
                       all_three(31:39, 1:4), transpose_b=.true.)
      call pumice_copy(queue, host, all_three)
      call check(all(abs(host - expected) < 1e-5), 'products of sections')
      call pumice_gemm(queue, all_three(1:9, 1:7), all_three(11:17, 21:27), &
                       all_three(31:39, 1:7), batch_invariant=.true.)
      call pumice_gemm(queue, all_three(1:9, 1:7), all_three(11:17, 23:23), &
                       all_three(31:39, 8:8), batch_invariant=.true.)
      call pumice_copy(queue, host, all_three)
      call check(all(transfer(host(31:39, 3), [0]) == transfer(host(31:39, 8), [0])), &
                 'a column alone')
      call pumice_gemm(queue, all_three(:3, :4), all_three(:5, 5:6), all_three(:3, 7:8), stat=stat)
      call refused('`a` is 3 x 4, `b` 5 x 2 and `c` 3 x 2')
   end subroutine

   subroutine groups()
      type(pumice_gemm_group) :: three(3)
      real(real64), pointer :: columns(:, :)
      real(real64) :: host(40, 3), expected(40)
      call random_number(host)
      call pumice_arena_get(arena, plan(960), columns, shape(host))
      call pumice_copy(queue, columns, host)
      three(1) = pumice_gemm_group(m=2, n=3, k=4)
      three(2) = pumice_gemm_group(m=2, n=0, k=4, a_offset=1000)
      three(3) = pumice_gemm_group(m=5, n=1, k=6, a_offset=10, b_offset=34, c_offset=35)
      call check(three(1)%size == c_sizeof(three(1)), 'the size of a group')
      expected = host(:, 3)
      expected(:6) = [matmul(reshape(host(:8, 1), [2, 4]), reshape(host(:12, 2), [4, 3]))]
      expected(36:) = matmul(reshape(host(11:, 1), [5, 6]), host(35:, 2))
      call pumice_gemm(queue, three, columns(:, 1), columns(:, 2), columns(:, 3))
      call pumice_gemm(queue, three(:0), columns(:, 1), columns(:, 2), columns(:, 3))
      call pumice_copy(queue, host, columns)
      call check(all(abs(host(:, 3) - expected) < 1e-13_real64), 'groups')
      three(3)%lda = 6
      call pumice_gemm(queue, three, columns(:, 1), columns(:, 2), columns(:, 3), stat=stat)
      call refused('groups(3) reaches past the end of `a`')
   end subroutine

   subroutine bags()
      type(pumice_reservation) :: room
      real(real32), pointer :: table(:, :), output(:, :), weights(:)
      integer(int32), pointer :: pairs(:, :)
      integer(int64), pointer :: indices(:), offsets(:)
      integer :: i
      room = plan(1024, pumice_memory_pinned)
      call pumice_arena_get(arena, room, table, [4, 5])
      call pumice_arena_get(arena, room, output, [4, 4], 128_int64)
      call pumice_arena_get(arena, room, weights, [4], 256_int64)
      call pumice_arena_get(arena, room, pairs, [2, 2], 384_int64)
      call pumice_arena_get(arena, room, indices, [4], 512_int64)
      call pumice_arena_get(arena, room, offsets, [4], 640_int64)
      table = reshape([(real(i), i=1, 20)], shape(table))
      output = -1
      weights = [1, 2, 3, 4]
      pairs = reshape([0, 4, 3, 1], shape(pairs))
      indices = [4, 0, 0, 2]
      offsets = [0, 3, 3, 4]

      call pumice_embed(queue, table(2:3, :), pairs, output(:2, ::2), pooling=pumice_pool_mean)
      call pumice_queue_wait(queue)
      call check(all(nint(output(:3, :3)) == reshape([10, 11, -1, -1, -1, -1, 10, 11, -1], [3, 3])), &
                 'equal bags, of sections')
      call pumice_embed(queue, table, indices, output(:, :3), offsets, weights)
      call pumice_queue_wait(queue)
      call check(all(nint(output(1, :)) == [22, 0, 36, -1]), 'weighted bags')
      call pumice_embed(queue, table, indices, output, pooling=pumice_pool_none)
      call pumice_queue_wait(queue)
      call check(all(nint(output) == nint(table(:, indices + 1))), 'no pooling')

      call pumice_embed(queue, table, indices, output(:3, :), stat=stat)
      call refused('`table` is 4 x 5, and `output` 3 x 4')
      call pumice_embed(queue, table, indices, output(:, :2), pooling=pumice_pool_none, stat=stat)
      call refused('a column for each of the 4 indices')
      call pumice_embed(queue, table, indices, output, weights=weights(:3), stat=stat)
      call refused('3 weights for 4 indices')
      call pumice_embed(queue, table, indices, output(:, :1), offsets(::3), stat=stat)
      call refused('`offsets` is not contiguous')
      indices(2) = 5
      call pumice_embed(queue, table, indices, output)
      call pumice_queue_wait(queue, stat=stat)
      call check(stat == pumice_bad_data, 'an index past the table')
      offsets(1) = 10
      call pumice_embed(queue, table, indices, output, skip_bad_indices=.true., skipped=offsets(1))
      call pumice_queue_wait(queue)
      call check(offsets(1) == 11 .and. all(nint(output(1, :)) == [17, 0, 1, 9]), 'a skipped index')
   end subroutine

   subroutine bags_of_real64()
      type(pumice_reservation) :: room
      real(real64), pointer :: table(:, :), output(:, :), weights(:)
      integer(int32), pointer :: indices(:)
      room = plan(512, pumice_memory_pinned)
      call pumice_arena_get(arena, room, table, [1, 2])
      call pumice_arena_get(arena, room, output, [1, 1], 128_int64)
      call pumice_arena_get(arena, room, weights, [2], 256_int64)
      call pumice_arena_get(arena, room, indices, [2], 384_int64)
      table(1, :) = [2.0_real64**40, 1.0_real64]
      weights = [1, 3]
      indices = [0, 1]
      call pumice_embed(queue, table, indices, output, weights=weights)
      call pumice_queue_wait(queue)
      call check(nint(output(1, 1), int64) == 2_int64**40 + 3, 'a sum that real32 cannot hold')
   end subroutine

   ! While a gradient stays the same, each of Adam's steps is the rate times its sign.
   subroutine training()
      type(pumice_reservation) :: room
      type(pumice_optimizer) :: adam
      real(real32), pointer :: table(:, :), gradient(:, :), m(:, :), v(:, :), by_weight(:)
      integer(int64), pointer :: indices(:), step(:)
      integer :: i
      room = plan(1024, pumice_memory_pinned)
      call pumice_arena_get(arena, room, table, [2, 3])
      call pumice_arena_get(arena, room, gradient, [2, 1], 128_int64)
      call pumice_arena_get(arena, room, m, [2, 3], 256_int64)
      call pumice_arena_get(arena, room, v, [2, 3], 384_int64)
      call pumice_arena_get(arena, room, by_weight, [2], 512_int64)
      call pumice_arena_get(arena, room, indices, [2], 640_int64)
      call pumice_arena_get(arena, room, step, [1], 768_int64)
      table = 8
      m = 0
      v = 0
      step = 0
      gradient(:, 1) = [3, -5]
      indices = [2, 7]
      adam = pumice_optimizer(pumice_adam, 1.0, beta1=0.5_real64)
      do i = 1, 2
         call pumice_embed_backward(queue, table, indices, gradient, adam, exp_avg=m, exp_avg_sq=v, &
                                    step=step(1), skip_bad_indices=.true.)
      end do
      call pumice_queue_wait(queue)
      call check(all(abs(table - reshape([8, 8, 8, 8, 6, 10], [2, 3])) < 1e-5), 'two steps of Adam')
      call check(step(1) == 2 .and. all(abs(m(:, 3) - [2.25, -3.75]) < 1e-6), 'its state')

      indices = [0, 0]
      call pumice_embed_backward(queue, table, indices, gradient, &
                                 pumice_optimizer(pumice_sgd, 0.5, weight_decay=1.0, max_gradient=4.0), &
                                 weight_gradients=by_weight)
      call pumice_queue_wait(queue)
      call check(all(nint(table(:, 1)) == [1, 8]) .and. all(nint(by_weight) == -8), 'decay and a clamp')

      adam%method = pumice_partial_rowwise_adam
      call pumice_embed_backward(queue, table, indices, gradient, adam, exp_avg=m, exp_avg_sq=v, &
                                 step=step(1), stat=stat)
      call refused('`exp_avg_sq` has 6 elements, and needs 3')
      call pumice_embed_backward(queue, table, indices, gradient, adam, exp_avg=m, &
                                 exp_avg_sq=v(:, 1:0), stat=stat)
      call refused('`exp_avg_sq` has 0 elements')
      call pumice_embed_backward(queue, table, indices, gradient, adam, exp_avg=m, stat=stat)
      call refused('`exp_avg_sq` is NULL')
   end subroutine
end program
