! The calls of ecTrans's buffered and growing allocators, on arenas.
!
! RESERVE and RESERVE_GAM each make a pipeline of their own, and the two never share memory. Code
! written for them may rely on that, so they have an arena each. A mistake stops the program.
module pumice_ectrans
   use pumice_c
   use pumice_runtime
   use pumice_views, only: nowhere, distance
   use pumice_arrays
   implicit none
   private

   public :: make_buffered_allocator, reserve, reserve_gam, instantiate_allocator
   public :: get_allocation, get_allocation_gam, assign_ptr
   public :: create_growing_allocator, destroy_growing_allocator, register_free_function
   public :: create_on_device, free_function ! for the modules in ectrans/

   integer, parameter :: alignment = 128

   type, public :: growing_allocation_type
      type(pumice_arena) :: ordinary, gam
      type(pumice_queue) :: queue
      logical :: host_twin = .false.
   end type

   type :: request
      integer(i8) :: bytes = 0
      logical :: gam = .false.
      character(64) :: name = ''
      type(pumice_reservation) :: reservation = pumice_reservation()
   end type

   ! It learns of its arenas only when it is instantiated, and so keeps the requests until then.
   type, public :: buffered_allocator
      type(growing_allocation_type), pointer :: ptr => null()
      integer(i8), private :: serial = 0
      integer, private :: count = 0
      type(request), allocatable, private :: requests(:)
   end type

   type, public :: allocation_reservation_handle
      private
      integer(i8) :: serial = 0
      integer :: index = 0
   end type

   type :: twin_pair
      type(c_ptr) :: host, device
      integer(i8) :: bytes
   end type

   interface assign_ptr
      module procedure assign_real32, assign_real64
   end interface

   abstract interface
      subroutine free_function(ptr, sz) bind(c)
         import
         integer(c_int8_t), target :: ptr(:)
         integer(c_size_t), value :: sz
      end subroutine
      subroutine c_free_function(ptr, sz) bind(c)
         import
         type(c_ptr), value :: ptr
         integer(c_size_t), value :: sz
      end subroutine
   end interface

   integer(i8) :: allocators_made = 0

   ! For ASSIGN_PTR, which is given nothing that leads to a device: the latest instantiation's.
   type(pumice_queue) :: latest_queue
   type(twin_pair), allocatable :: latest_twins(:)

contains

   ! ---- The growing allocation ----

   ! Without this call, or without a queue, it is on the default device. With `host_twin`,
   ! allocations are addresses in the twin, which directives translate.
   subroutine create_growing_allocator(alloc, queue, host_twin)
      type(growing_allocation_type), intent(inout) :: alloc
      type(pumice_queue), intent(in), optional :: queue
      logical, intent(in), optional :: host_twin
      type(pumice_device) :: device
      if (present(queue)) then
         call create_on_queue(alloc, queue, host_twin)
      else
         call pumice_device_open(device)
         call create_on_device(alloc, device, host_twin)
      end if
   end subroutine

   ! The default stream is never destroyed, so its queue is never released.
   subroutine create_on_device(alloc, device, host_twin)
      type(growing_allocation_type), intent(inout) :: alloc
      type(pumice_device), intent(in) :: device
      logical, intent(in), optional :: host_twin
      type(pumice_queue) :: queue
      call conclude(c_queue_acquire(device%pointer, c_null_ptr, c_null_ptr, queue%pointer))
      call create_on_queue(alloc, queue, host_twin)
   end subroutine

   subroutine create_on_queue(alloc, queue, host_twin)
      type(growing_allocation_type), intent(inout) :: alloc
      type(pumice_queue), intent(in) :: queue
      logical, intent(in), optional :: host_twin
      call destroy_growing_allocator(alloc)
      alloc%queue = queue
      alloc%host_twin = is_set(host_twin)
      call pumice_arena_create(queue, alloc%ordinary, alignment, host_twin=host_twin)
      call pumice_arena_create(queue, alloc%gam, alignment, host_twin=host_twin)
   end subroutine

   subroutine create_if_needed(alloc)
      type(growing_allocation_type), intent(inout) :: alloc
      if (.not. c_associated(alloc%ordinary%pointer)) call create_growing_allocator(alloc)
   end subroutine

   subroutine destroy_growing_allocator(alloc)
      type(growing_allocation_type), intent(inout) :: alloc
      call pumice_arena_destroy(alloc%gam)
      call pumice_arena_destroy(alloc%ordinary)
      if (c_associated(latest_queue%pointer, alloc%queue%pointer)) latest_queue = pumice_queue()
      alloc%queue = pumice_queue()
   end subroutine

   ! A hook's context is the function to call.
   subroutine add_free_hook(alloc, caller, callee)
      type(growing_allocation_type), intent(inout) :: alloc
      procedure(call_fortran) :: caller
      type(c_funptr), intent(in) :: callee
      type(c_ptr) :: context
      context = transfer(callee, context)
      call create_if_needed(alloc)
      call pumice_arena_add_hook(alloc%ordinary, freeing=caller, context=context)
      call pumice_arena_add_hook(alloc%gam, freeing=caller, context=context)
   end subroutine

   subroutine register_free_function(alloc, free_func)
      type(growing_allocation_type), intent(inout) :: alloc
      procedure(free_function) :: free_func
      call add_free_hook(alloc, call_fortran, c_funloc(free_func))
   end subroutine

   subroutine register_from_c(alloc_c, free_func) bind(c, name='growing_allocator_register_free_c')
      type(c_ptr), value :: alloc_c
      type(c_funptr), value :: free_func
      type(growing_allocation_type), pointer :: alloc
      call c_f_pointer(alloc_c, alloc)
      call add_free_hook(alloc, call_c, free_func)
   end subroutine

   subroutine call_fortran(context, block, bytes) bind(c, name='pumice_fortran_call_free')
      type(c_ptr), value :: context, block
      integer(c_int64_t), value :: bytes
      procedure(free_function), pointer :: callee
      integer(c_int8_t), pointer :: whole(:)
      call c_f_procpointer(transfer(context, c_null_funptr), callee)
      call c_f_pointer(block, whole, [bytes])
      call callee(whole, int(bytes, c_size_t))
   end subroutine

   subroutine call_c(context, block, bytes) bind(c, name='pumice_fortran_call_free_c')
      type(c_ptr), value :: context, block
      integer(c_int64_t), value :: bytes
      procedure(c_free_function), pointer :: callee
      call c_f_procpointer(transfer(context, c_null_funptr), callee)
      call callee(block, int(bytes, c_size_t))
   end subroutine

   ! ---- The buffered allocator ----

   type(buffered_allocator) function make_buffered_allocator() result(allocator)
      allocator%count = 0
   end function

   type(allocation_reservation_handle) function add(allocator, sz, gam, who) result(handle)
      type(buffered_allocator), intent(inout) :: allocator
      integer(c_size_t), intent(in) :: sz
      logical, intent(in) :: gam
      character(*), intent(in), optional :: who
      if (allocator%count == 0) then
         allocators_made = allocators_made + 1
         allocator%serial = allocators_made
         allocator%requests = [request()]
      else if (allocator%count == size(allocator%requests)) then
         allocator%requests = [allocator%requests, allocator%requests]
      end if
      allocator%count = allocator%count + 1
      allocator%requests(allocator%count) = request(sz, gam)
      if (present(who)) allocator%requests(allocator%count)%name = who
      handle = allocation_reservation_handle(allocator%serial, allocator%count)
   end function

   type(allocation_reservation_handle) function reserve(allocator, sz, who)
      type(buffered_allocator), intent(inout) :: allocator
      integer(c_size_t), intent(in) :: sz
      character(*), intent(in), optional :: who
      reserve = add(allocator, sz, .false., who)
   end function

   type(allocation_reservation_handle) function reserve_gam(allocator, sz, who)
      type(buffered_allocator), intent(inout) :: allocator
      integer(c_size_t), intent(in) :: sz
      character(*), intent(in), optional :: who
      reserve_gam = add(allocator, sz, .true., who)
   end function

   type(twin_pair) function pair_of(growing, r) result(pair)
      type(growing_allocation_type), intent(in) :: growing
      type(request), intent(in) :: r
      type(pumice_arena) :: arena
      arena = merge(growing%gam, growing%ordinary, r%gam)
      call conclude(c_arena_get(arena%pointer, r%reservation, pair%device, pair%bytes))
      call conclude(c_arena_get_twin(arena%pointer, r%reservation, pair%host, pair%bytes))
   end function

   subroutine instantiate_allocator(allocator, growing_allocation)
      type(buffered_allocator), intent(inout) :: allocator
      type(growing_allocation_type), intent(inout), target :: growing_allocation
      integer :: i
      call create_if_needed(growing_allocation)
      allocator%ptr => growing_allocation
      associate (ordinary => growing_allocation%ordinary, gam => growing_allocation%gam)
         call pumice_arena_reset(ordinary)
         call pumice_arena_reset(gam)
         do i = 1, allocator%count
            associate (r => allocator%requests(i))
               call pumice_arena_reserve(merge(gam, ordinary, r%gam), r%bytes, r%reservation, &
                                         merge(pumice_memory_communication, pumice_memory_device, &
                                               r%gam), pumice_lifetime_pipeline, r%name)
            end associate
         end do
         call pumice_arena_instantiate(ordinary)
         call pumice_arena_instantiate(gam)
      end associate
      latest_queue = growing_allocation%queue
      latest_twins = [(pair_of(growing_allocation, allocator%requests(i)), &
                       i=1, merge(allocator%count, 0, growing_allocation%host_twin))]
   end subroutine

   ! A handle knows its kind, so either name takes either kind.
   function get_allocation(allocator, reservation) result(bytes)
      type(buffered_allocator), intent(in) :: allocator
      type(allocation_reservation_handle), intent(in) :: reservation
      integer(c_int8_t), pointer :: bytes(:)
      if (reservation%index == 0 .or. reservation%serial /= allocator%serial) &
         call conclude(invalid('GET_ALLOCATION: the handle is not of this allocator'))
      if (.not. associated(allocator%ptr)) &
         call conclude(invalid('GET_ALLOCATION: the allocator has not been instantiated'))
      associate (r => allocator%requests(reservation%index), growing => allocator%ptr)
         call pumice_arena_get(merge(growing%gam, growing%ordinary, r%gam), r%reservation, bytes, &
                               twin=growing%host_twin)
      end associate
   end function

   function get_allocation_gam(allocator, reservation) result(bytes)
      type(buffered_allocator), intent(in) :: allocator
      type(allocation_reservation_handle), intent(in) :: reservation
      integer(c_int8_t), pointer :: bytes(:)
      bytes => get_allocation(allocator, reservation)
   end function

   ! ---- Typed parts of an allocation ----

   ! The device's memory for an address in a twin. Any other address is the device's already.
   type(c_ptr) function on_device(address)
      type(c_ptr), intent(in) :: address
      integer(i8) :: offset
      integer :: i
      on_device = address
      if (.not. allocated(latest_twins)) return
      do i = 1, size(latest_twins)
         offset = distance(latest_twins(i)%host, address)
         if (offset >= 0 .and. offset < latest_twins(i)%bytes) &
            on_device = transfer(transfer(latest_twins(i)%device, 0_c_intptr_t) + offset, address)
      end do
   end function

   ! `start` counts from 1. The fill is waited for, so it needs no stream.
   type(c_ptr) function part_of(src, start, length, set_value) result(address)
      integer(c_int8_t), pointer, intent(in) :: src(:)
      integer(c_size_t), intent(in) :: start, length
      logical, intent(in), optional :: set_value
      integer(c_int8_t), target :: all_ones = -1
      if (start < 1 .or. length < 0 .or. length > size(src, kind=i8) - (start - 1)) &
         call conclude(invalid('ASSIGN_PTR: '//decimal(int(length, i8))//' bytes from byte ' &
                               //decimal(int(start, i8))//' are not within the allocation''s ' &
                               //decimal(size(src, kind=i8))))
      address = c_loc(nowhere)
      if (length == 0) return
      address = c_loc(src(start))
      if (.not. is_set(set_value)) return
      call conclude(c_fill(latest_queue%pointer, on_device(address), int(length, i8), &
                           c_loc(all_ones), 1))
      call conclude(c_queue_drain(latest_queue%pointer, forever))
   end function

   subroutine assign_real32(dst, src, start_in_bytes, length_in_bytes, set_value, set_stream)
      real(c_float), pointer, intent(out) :: dst(:)
      integer(c_int8_t), pointer, intent(in) :: src(:)
      integer(c_size_t), intent(in) :: start_in_bytes, length_in_bytes
      logical, intent(in), optional :: set_value
      integer(c_int32_t), intent(in), optional :: set_stream
      call c_f_pointer(part_of(src, start_in_bytes, length_in_bytes, set_value), dst, &
                       [length_in_bytes/4])
   end subroutine

   subroutine assign_real64(dst, src, start_in_bytes, length_in_bytes, set_value, set_stream)
      real(c_double), pointer, intent(out) :: dst(:)
      integer(c_int8_t), pointer, intent(in) :: src(:)
      integer(c_size_t), intent(in) :: start_in_bytes, length_in_bytes
      logical, intent(in), optional :: set_value
      integer(c_int32_t), intent(in), optional :: set_stream
      call c_f_pointer(part_of(src, start_in_bytes, length_in_bytes, set_value), dst, &
                       [length_in_bytes/8])
   end subroutine
end module
