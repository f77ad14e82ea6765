! A loop under OpenACC or OpenMP works on an arena's memory, before and after it grows. With a
! compiler that offloads to the default device, the loop runs there.
program directives
   use checks
#ifdef _OPENACC
   use openacc
#else
   use omp_lib
#endif
   implicit none
   real(real64), pointer :: values(:)
   real(real64), allocatable :: host(:)
   type(pumice_device_info) :: info
   logical :: offloads
   integer :: count, turn, i

#ifdef _OPENACC
   offloads = acc_get_num_devices(acc_device_not_host) > 0
#else
   offloads = omp_get_num_devices() > 0
#endif
   if (.not. offloads) call pumice_device_open(device, 'cpu')
   call open_all()
   call pumice_device_describe(device, info)
   call pumice_device_make_current(device)
   print '(2a)', 'on ', info%name
#ifdef _OPENACC
   call pumice_map_openacc(arena)
#else
   call pumice_map_openmp(arena)
#endif

   do turn = 1, 2
      count = 1000**turn
      call pumice_arena_get(arena, plan(8*count, pumice_memory_communication), values)
      call pumice_fill(queue, values, 0.5_real64)
      call pumice_queue_wait(queue)
      call add_index(values, count)
      host = [(0, i=1, count)]
      call pumice_copy(queue, host, values)
      call check(all(nint(2*host) == [(2*i + 1, i=1, count)]), 'the loop''s result')
   end do
   deallocate (host)
   call close_all()

contains

   subroutine add_index(array, n)
      integer, intent(in) :: n
      real(real64), intent(inout) :: array(n)
      integer :: j
      !$acc parallel loop present(array)
      !$omp target teams distribute parallel do map(alloc:array)
      do j = 1, n
         array(j) = array(j) + j
      end do
   end subroutine
end program
