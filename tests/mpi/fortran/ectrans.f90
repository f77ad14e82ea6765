! Code in ecTrans's manner. Given an argument, it makes that mistake, and so must stop.
module graphs
   use, intrinsic :: iso_c_binding
   implicit none
   integer(c_size_t) :: freed = 0, freed_for_c = 0
contains
   subroutine drop_graphs(ptr, sz) bind(c)
      integer(c_int8_t), target :: ptr(:)
      integer(c_size_t), value :: sz
      if (size(ptr, kind=c_size_t) == sz) freed = freed + sz
   end subroutine

   subroutine drop_c_graphs(ptr, sz) bind(c)
      type(c_ptr), value :: ptr
      integer(c_size_t), value :: sz
      if (c_associated(ptr)) freed_for_c = freed_for_c + sz
   end subroutine
end module

program ectrans
   use, intrinsic :: iso_c_binding
   use checks
   use graphs
   implicit none

   interface
      subroutine growing_allocator_register_free_c(alloc, free_func) bind(c)
         import
         type(c_ptr), value :: alloc
         type(c_funptr), value :: free_func
      end subroutine
   end interface

   integer, parameter :: z = c_size_t
   type(growing_allocation_type), target, save :: growing
   type(pumice_arena_usage) :: usage
   character(16) :: mistake

   call get_command_argument(1, mistake)
   call transform(1_z)
   call pumice_arena_read_usage(growing%ordinary, pumice_memory_device, usage)
   call check(usage%block_bytes == 9*128, 'the largest adjacent pair, where two buffers take 16')
   call pumice_arena_read_usage(growing%gam, pumice_memory_communication, usage, 'COMBUFR')
   call check(usage%bytes == 4*128 .and. usage%block_bytes == 2*1024*1024, 'communication memory')
   call transform(1_z)
   call check(freed == 0, 'a repeated step')
   call transform(2_z)
   call check(freed == 9*128 .and. freed_for_c == freed, 'free functions, each run once')
   call destroy_growing_allocator(growing)
   call check(freed == 27*128 + 2*1024*1024, 'the end of both blocks')

   call open_all()
   call create_growing_allocator(growing, queue)
   call transform(3_z)
   call destroy_growing_allocator(growing)
   call close_all()

contains

   subroutine transform(scale)
      integer(c_size_t), intent(in) :: scale
      integer(c_size_t), parameter :: units(6) = [8, 2, 4, 1, 1, 8]
      integer(c_size_t) :: bytes(6)
      type(buffered_allocator) :: allocator, other
      type(allocation_reservation_handle) :: handles(6), foreign
      real(real64), pointer :: written(:), previous(:)
      real(real32), pointer :: part(:), cells(:, :)
      integer(c_int32_t), pointer :: indices(:)
      real(real32) :: found(4)
      integer :: i, stat

      bytes = 128*scale*units
      allocator = make_buffered_allocator()
      handles(1) = reserve(allocator, bytes(1), 'PREEL')
      handles(2) = reserve_gam(allocator, bytes(2), 'COMBUFS')
      handles(3) = reserve_gam(allocator, bytes(3), 'COMBUFR')
      do i = 4, 6
         handles(i) = reserve(allocator, bytes(i))
      end do
      if (mistake == 'early') call assign_ptr(part, get_allocation(allocator, handles(1)), 1_z, 4_z)
      call instantiate_allocator(allocator, growing)
      call register_free_function(growing, drop_graphs)
      call growing_allocator_register_free_c(c_loc(growing), c_funloc(drop_c_graphs))

      ! The first buffer outlives the two for MPI, which do not count as its neighbours.
      do i = 1, 6
         if (i == 2 .or. i == 3) then
            call assign_ptr(written, get_allocation_gam(allocator, handles(i)), 1_z, bytes(i))
         else
            call assign_ptr(written, get_allocation(allocator, handles(i)), 1_z, bytes(i))
         end if
         call pumice_fill(growing%queue, written, real(i, real64))
         if (i > 1) call expect_all(previous, i - 1)
         if (i == 4) call assign_ptr(previous, get_allocation(allocator, handles(1)), 1_z, bytes(1))
         if (i == 4) call expect_all(previous, 1)
         previous => written
      end do

      ! The fill's own wait must leave the program's bad index for the program's wait.
      call assign_ptr(part, get_allocation(allocator, handles(5)), 1_z, 12_z)
      call c_f_pointer(c_loc(part), cells, [1, 3])
      call c_f_pointer(c_loc(part(3)), indices, [1])
      call pumice_fill(growing%queue, indices, 7)
      call pumice_embed(growing%queue, cells(:, 1:1), indices, cells(:, 2:2), &
                        pooling=pumice_pool_none)
      call assign_ptr(part, get_allocation(allocator, handles(6)), 9_z, 8_z, set_value=.true., &
                      set_stream=1)
      call pumice_queue_wait(growing%queue, stat=stat)
      call check(stat == pumice_bad_data, 'a pending report')
      call assign_ptr(part, get_allocation(allocator, handles(6)), 5_z, 16_z)
      call pumice_copy(growing%queue, found, part)
      call check(all((transfer(found, [0]) == -1) .eqv. [.false., .true., .true., .false.]), &
                 'SET_VALUE')

      foreign = reserve(other, 1_z)
      if (mistake == 'stale') call instantiate_allocator(other, growing)
      if (mistake == 'foreign') handles(4) = foreign
      call assign_ptr(part, get_allocation(allocator, handles(4)), 5_z, &
                      128*scale - merge(0, 4, mistake == 'beyond'))
   end subroutine

   subroutine expect_all(array, value)
      real(real64), pointer, intent(in) :: array(:)
      integer, intent(in) :: value
      real(real64) :: found(size(array))
      call pumice_copy(growing%queue, found, array)
      call check(all(nint(found) == value), 'a live buffer was overwritten')
   end subroutine
end program
