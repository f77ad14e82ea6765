! Takes the place of ecTrans's module of this name.
module buffered_allocator_mod
   use growing_allocator_mod, only: growing_allocation_type, follow_directives
   use pumice_ectrans, only: buffered_allocator, allocation_reservation_handle, reserve, &
                             make_buffered_allocator, get_allocation, assign_ptr, &
                             instantiate_in_arenas => instantiate_allocator
   implicit none
   private

   public :: buffered_allocator, allocation_reservation_handle
   public :: make_buffered_allocator, reserve, instantiate_allocator, get_allocation, assign_ptr

contains

   subroutine instantiate_allocator(allocator, growing_allocation)
      type(buffered_allocator), intent(inout) :: allocator
      type(growing_allocation_type), intent(inout), target :: growing_allocation
      call follow_directives(growing_allocation)
      call instantiate_in_arenas(allocator, growing_allocation)
   end subroutine
end module
