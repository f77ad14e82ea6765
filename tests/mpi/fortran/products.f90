! Complex and 8-bit products, scales and ends, on whole numbers, which show any mistake.
program products
   use checks
   implicit none

   call open_all()
   call complex_numbers()
   call integers()
   call scales()
   call experts()
   call close_all()

contains

   function whole_numbers(count) result(values)
      integer, intent(in) :: count
      integer :: values(count), i
      values = [(mod(i*i/3, 7) - 3, i=1, count)]
   end function

   subroutine complex_numbers()
      complex(real64), pointer :: wide(:, :)
      complex(real32), pointer :: narrow(:, :)
      complex(real64), parameter :: alpha = (2, -1), beta = (0, 3)
      complex(real64) :: host(20, 20), expected(20, 20)
      complex(real32) :: small(2, 3)
      host = reshape(whole_numbers(400), shape(host))
      host = host + (0, 1)*transpose(host)
      call pumice_arena_get(arena, plan(6400), wide, shape(host))
      call pumice_copy(queue, wide, host)
      expected = host
      expected(11:17, 11:15) = alpha*matmul(conjg(transpose(host(2:10, :7))), host(:9, 16:)) &
                               + beta*host(11:17, 11:15)
      call pumice_gemm(queue, wide(2:10, :7), wide(:9, 16:), wide(11:17, 11:15), &
                       transpose_a=.true., conjugate_a=.true., alpha=alpha, beta=beta)
      call pumice_copy(queue, host, wide)
      call check(all(abs(host - expected) < 1e-3), 'a complex product')

      small = reshape([(1, 2), (3, 4), (5, 6), (7, 8), (0, 0), (9, 9)], shape(small))
      call pumice_arena_get(arena, plan(48), narrow, shape(small))
      call pumice_copy(queue, narrow, small)
      call pumice_gemm(queue, [pumice_gemm_group(m=1, n=1, k=2)], narrow(:, 1), narrow(:, 2), &
                       narrow(:, 3), conjugate_b=.true.)
      call pumice_copy(queue, small, narrow)
      call check(abs(small(1, 3) - dot_product(small(:, 2), small(:, 1))) < 1e-3, 'a complex group')
   end subroutine

   subroutine integers()
      type(pumice_reservation) :: room
      integer(int8), pointer :: a(:, :)
      integer(int32), pointer :: c(:, :)
      integer :: values(5, 40), found(5, 5)
      values = reshape(40*whole_numbers(200), shape(values))
      room = plan(400)
      call pumice_arena_get(arena, room, a, shape(values))
      call pumice_arena_get(arena, room, c, shape(found), 256_int64)
      call pumice_copy(queue, a, int(values, int8))
      call pumice_gemm(queue, a, a, c, transpose_b=.true., alpha=-3)
      call pumice_copy(queue, found, c)
      call check(all(found == -3*matmul(values, transpose(values))), 'int8 into int32')
   end subroutine

   ! A is 1 throughout in E4M3, and B is 2 in E5M2.
   subroutine scales()
      type(pumice_reservation) :: room
      integer(int8), pointer :: a(:, :), b(:, :)
      real(real32), pointer :: c(:, :), factors(:, :)
      real(real32) :: found(3, 2), given(3, 2)
      room = plan(1280)
      call pumice_arena_get(arena, room, a, [3, 200])
      call pumice_arena_get(arena, room, b, [200, 2], 600_int64)
      call pumice_arena_get(arena, room, c, shape(found), 1024_int64)
      call pumice_arena_get(arena, room, factors, shape(given), 1152_int64)
      given = reshape([2, 3, 4, 5, 6, 7], shape(given))
      call pumice_fill(queue, a, 56_int8)
      call pumice_fill(queue, b, 64_int8)
      call pumice_copy(queue, factors, given)
      call pumice_gemm(queue, a, b, c, a_scale=factors, b_scale=factors(:2, 2), &
                       a_format=pumice_e4m3, b_format=pumice_e5m2)
      call pumice_copy(queue, found, c)
      call check(all(abs(found - 2*matmul(matmul(given, reshape([128, 72], [2, 1])), &
                                          transpose(given(:2, 2:)))) < 0.1), 'fp8 with scales')
      call pumice_gemm(queue, a, b, c, b_scale=factors(3, 1))
      call pumice_copy(queue, found, c)
      call check(all(abs(found - 56*64*200*4) < 1), 'int8 with one factor')
      call pumice_gemm(queue, a, b, c, a_scale=factors(:2, 1), stat=stat)
      call refused('the shape of `a_scale` does not suit 3 lines of 200 values')
   end subroutine

   ! The first expert takes two tokens, the second none, and the third three.
   subroutine experts()
      type(pumice_reservation) :: room
      integer(int32), pointer :: ends(:)
      integer(int8), pointer :: bytes(:, :, :), token_bytes(:, :)
      real(real32), pointer :: weights(:, :, :), tokens(:, :), results(:, :), factors(:, :)
      real(real32) :: w(4, 4, 3), x(4, 5), y(4, 5), expected(4, 5), gradients(4, 4, 3)
      room = plan(1024)
      call pumice_arena_get(arena, room, weights, shape(w))
      call pumice_arena_get(arena, room, tokens, shape(x), 256_int64)
      call pumice_arena_get(arena, room, results, shape(y), 384_int64)
      call pumice_arena_get(arena, room, ends, [3], 512_int64)
      call pumice_arena_get(arena, room, bytes, shape(w), 640_int64)
      call pumice_arena_get(arena, room, token_bytes, shape(x), 768_int64)
      call pumice_arena_get(arena, room, factors, [4, 3], 896_int64)
      w = reshape(whole_numbers(48), shape(w))
      x = reshape(whole_numbers(20), shape(x)) + 1
      expected(:, :2) = matmul(w(:, :, 1), x(:, :2))
      expected(:, 3:) = matmul(w(:, :, 3), x(:, 3:))
      call pumice_copy(queue, weights, w)
      call pumice_copy(queue, tokens, x)
      call pumice_copy(queue, ends, [2, 2, 5])
      call pumice_gemm(queue, ends, weights, tokens, results)
      call pumice_copy(queue, y, results)
      call check(all(abs(y - expected) < 1e-3), 'ends that divide n')

      call pumice_gemm(queue, ends, results, tokens, weights, transpose_b=.true.)
      call pumice_copy(queue, gradients, weights)
      call check(all(abs(gradients(:, :, 3) - matmul(y(:, 3:), transpose(x(:, 3:)))) < 1e-3) &
                 .and. all(abs(gradients(:, :, 2)) < 1e-3), 'ends that divide k')

      call pumice_copy(queue, bytes, int(w, int8))
      call pumice_copy(queue, token_bytes, int(x, int8))
      call pumice_copy(queue, factors, x(:, :3))
      call pumice_gemm(queue, ends, bytes, token_bytes, results, a_scale=factors)
      call pumice_copy(queue, y, results)
      call check(all(abs(y - expected*x(:, [1, 1, 3, 3, 3])) < 1e-3), 'a scale for each expert')

      call pumice_gemm(queue, ends(:2), weights, tokens, results, stat=stat)
      call refused('there are 2 ends, and `a` has 3 matrices')
      call pumice_gemm(queue, ends, weights(:, :, 1), tokens, results, stat=stat)
      call refused('must have rank 3')
   end subroutine
end program
