! The hooks for OpenACC and OpenMP.
program mapping
   use, intrinsic :: iso_c_binding
   use present_table
   implicit none
   integer(int8), pointer :: bytes(:)
   integer :: mib, model

   call open_all()
   call pumice_map_openacc(arena)
   do mib = 2, 6, 2
      call pumice_arena_get(arena, plan(mib*1024*1024 - 5, pumice_memory_communication), bytes)
      call pumice_map_openmp(arena)
      do model = 1, 2
         call check(c_associated(mapped(model), c_loc(bytes)), 'the block is mapped')
         call check(c_associated(mapped(model), mapped_to(model)), 'to itself')
         call check(mapped_bytes(model) == mib*1024*1024, 'all of it is')
      end do
      acc_is_busy = .true.
   end do
   call pumice_map_openmp(arena, 2)
   call pumice_map_openmp(arena, 7, stat)
   call check(stat == pumice_driver_error, 'a refusal by OpenMP')
   call check(index(pumice_last_error(), 'gave 22 for device 7') > 0, 'its cause')
   call pumice_arena_destroy(arena)
   call check(.not. (c_associated(mapped(1)) .or. c_associated(mapped(2))), 'the end of the block')
   call close_all()
end program
