! Takes the place of ecTrans's module of this name. docs/ectrans.md describes the three files here.
!
! It is compiled with ecTrans's own options, which say whose directives will use the memory. With
! OpenACC that has a twin on the host, as ecTrans expects.
#if defined(ACCGPU) && defined(_OPENACC)
#define WITH_OPENACC
#elif defined(OMPGPU) && defined(_OPENMP)
#define WITH_OPENMP
#endif

module growing_allocator_mod
   use, intrinsic :: iso_c_binding, only: c_associated
   use pumice_runtime, only: pumice_device
   use pumice_ectrans, only: growing_allocation_type, destroy_growing_allocator, free_function, &
                             create_on_device, register_with_arenas => register_free_function
   implicit none
   private

   public :: growing_allocation_type, register_free_function, destroy_growing_allocator
   public :: follow_directives

contains

   ! Puts the allocation where the directives run, and makes its memory present for them, unless the
   ! program has placed it already.
   subroutine follow_directives(alloc)
#if defined(WITH_OPENACC)
      use pumice_openacc, only: openacc_device, pumice_map_openacc
#elif defined(WITH_OPENMP)
      use pumice_openmp, only: openmp_device, pumice_map_openmp
#else
      use pumice_runtime, only: pumice_device_open
#endif
      type(growing_allocation_type), intent(inout) :: alloc
      type(pumice_device) :: device
      if (c_associated(alloc%ordinary%pointer)) return
#if defined(WITH_OPENACC)
      device = openacc_device()
      call create_on_device(alloc, device, host_twin=.true.)
      call pumice_map_openacc(alloc%ordinary)
#elif defined(WITH_OPENMP)
      device = openmp_device()
      call create_on_device(alloc, device)
      call pumice_map_openmp(alloc%ordinary)
#else
      call pumice_device_open(device, 'cpu')
      call create_on_device(alloc, device)
#endif
   end subroutine

   subroutine register_free_function(alloc, free_func)
      type(growing_allocation_type), intent(inout) :: alloc
      procedure(free_function) :: free_func
      call follow_directives(alloc)
      call register_with_arenas(alloc, free_func)
   end subroutine
end module
