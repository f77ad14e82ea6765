! job.c, in Fortran.
program job
   use, intrinsic :: iso_fortran_env, only: int64
   use pumice
   implicit none
   type(pumice_device) :: device
   type(pumice_queue) :: queue
   type(pumice_arena) :: arena
   type(pumice_reservation) :: reals, integers
   real, pointer :: narrow(:, :), wide(:, :)
   integer, pointer :: numbers(:)

   call pumice_device_open(device)
   call pumice_queue_create(device, queue)
   call pumice_arena_create(queue, arena)
   call pumice_arena_reserve(arena, 96_int64, reals, pumice_memory_unified)
   call pumice_arena_reserve(arena, 32_int64, integers, pumice_memory_unified)
   call pumice_arena_instantiate(arena)
   call pumice_arena_get(arena, reals, narrow, [2, 6])
   call pumice_arena_get(arena, reals, wide, [3, 4], offset=48_int64)
   call pumice_arena_get(arena, integers, numbers)

   associate (table => narrow(:, :4), pooled => narrow(:, 5:), layer => wide(:, :2), &
              scores => wide(:, 3:), indices => numbers(:5), offsets => numbers(6:))
      table = reshape([1, 2, 3, 4, 5, 6, 7, 8], shape(table))
      layer = reshape([1, 2, 3, 4, 5, 6], shape(layer))
      indices = [0, 3, 1, 1, 2]
      offsets = [0, 2, 5]
      call pumice_embed(queue, table, indices, pooled, offsets)
      call pumice_gemm(queue, layer, pooled, scores)
      call pumice_queue_wait(queue)
      print *, scores
   end associate

   call pumice_arena_destroy(arena)
   call pumice_queue_destroy(queue)
end program
