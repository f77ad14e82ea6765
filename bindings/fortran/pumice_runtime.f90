! Devices, queues and arenas: the calls that do not depend on an array's type. Each is the C call of
! the same name, and its header has the contract.
module pumice_runtime
   use pumice_c
   implicit none
   private

   public :: pumice_cpu, pumice_cuda, pumice_hip
   public :: pumice_memory_device, pumice_memory_pinned, pumice_memory_unified, &
             pumice_memory_managed, pumice_memory_communication
   public :: pumice_lifetime_plan, pumice_lifetime_pipeline, pumice_lifetime_steps
   public :: pumice_device_open, pumice_device_describe, pumice_device_make_current
   public :: pumice_queue_create, pumice_queue_wrap, pumice_queue_wait, pumice_queue_destroy
   public :: pumice_arena_create, pumice_arena_destroy, pumice_arena_reserve, &
             pumice_arena_instantiate, pumice_arena_step, pumice_arena_reset, &
             pumice_arena_add_hook, pumice_arena_remove_hook, pumice_arena_read_usage

   enum, bind(c)
      enumerator :: pumice_cpu = 1, pumice_cuda, pumice_hip
   end enum
   enum, bind(c)
      enumerator :: pumice_memory_device = 0, pumice_memory_pinned, pumice_memory_unified, &
         pumice_memory_managed, pumice_memory_communication
   end enum
   enum, bind(c)
      enumerator :: pumice_lifetime_plan = 0, pumice_lifetime_pipeline, pumice_lifetime_steps
   end enum

   ! Each handle's `pointer` is C's, for programs in both languages.
   type, public :: pumice_device
      type(c_ptr) :: pointer = c_null_ptr
   end type
   type, public :: pumice_queue
      type(c_ptr) :: pointer = c_null_ptr
   end type
   type, public :: pumice_arena
      type(c_ptr) :: pointer = c_null_ptr
   end type

   type, public :: pumice_device_info
      character(:), allocatable :: name, product, target
      integer(i8) :: memory_bytes = 0
      integer :: backend = 0, compute_units = 0, wave_size = 0
      integer :: ordinal = 0 ! a GPU's number, as acc_set_device_num takes it
      logical :: integrated = .false.
   end type

   abstract interface
      integer(c_int) function allocated_hook(context, block, bytes) bind(c)
         import
         type(c_ptr), value :: context, block
         integer(c_int64_t), value :: bytes
      end function
      subroutine freeing_hook(context, block, bytes) bind(c)
         import
         type(c_ptr), value :: context, block
         integer(c_int64_t), value :: bytes
      end subroutine
      integer(c_int) function map_hook(context, host, block, bytes) bind(c)
         import
         type(c_ptr), value :: context, host, block
         integer(c_int64_t), value :: bytes
      end function
      subroutine unmap_hook(context, host, block, bytes) bind(c)
         import
         type(c_ptr), value :: context, host, block
         integer(c_int64_t), value :: bytes
      end subroutine
   end interface

   interface pumice_arena_reserve
      module procedure reserve_32, reserve_64
   end interface

contains

   ! ---- Devices and queues ----

   subroutine pumice_device_open(device, name, stat)
      type(pumice_device), intent(out) :: device
      character(*), intent(in), optional :: name
      integer, intent(out), optional :: stat
      character(kind=c_char), allocatable, target :: room(:)
      call conclude(c_device_open(to_c(room, name), device%pointer), stat)
   end subroutine

   subroutine pumice_device_describe(device, info, stat)
      type(pumice_device), intent(in) :: device
      type(pumice_device_info), intent(out) :: info
      integer, intent(out), optional :: stat
      type(c_device_info) :: found
      integer(c_int) :: status
      found%size = c_sizeof(found)
      status = c_device_describe(device%pointer, found)
      call conclude(status, stat)
      if (status /= pumice_ok) return
      info%name = from_c(found%name)
      info%product = from_c(found%product)
      info%target = from_c(found%target)
      info%memory_bytes = found%memory_bytes
      info%backend = found%backend
      info%compute_units = found%compute_units
      info%wave_size = found%wave_size
      info%integrated = found%integrated
      if (info%backend /= pumice_cpu) read (info%name(index(info%name, ':') + 1:), *) info%ordinal
   end subroutine

   subroutine pumice_device_make_current(device, stat)
      type(pumice_device), intent(in) :: device
      integer, intent(out), optional :: stat
      call conclude(c_device_make_current(device%pointer), stat)
   end subroutine

   subroutine pumice_queue_create(device, queue, stat)
      type(pumice_device), intent(in) :: device
      type(pumice_queue), intent(out) :: queue
      integer, intent(out), optional :: stat
      call conclude(c_queue_create(device%pointer, c_null_ptr, queue%pointer), stat)
   end subroutine

   subroutine pumice_queue_wrap(device, stream, queue, stat)
      type(pumice_device), intent(in) :: device
      type(c_ptr), intent(in) :: stream
      type(pumice_queue), intent(out) :: queue
      integer, intent(out), optional :: stat
      call conclude(c_queue_wrap(device%pointer, stream, c_null_ptr, queue%pointer), stat)
   end subroutine

   subroutine pumice_queue_wait(queue, timeout_ns, stat)
      type(pumice_queue), intent(in) :: queue
      integer(i8), intent(in), optional :: timeout_ns
      integer, intent(out), optional :: stat
      integer(i8) :: timeout
      timeout = forever
      if (present(timeout_ns)) timeout = timeout_ns
      call conclude(c_queue_wait(queue%pointer, timeout), stat)
   end subroutine

   subroutine pumice_queue_destroy(queue, stat)
      type(pumice_queue), intent(inout) :: queue
      integer, intent(out), optional :: stat
      call conclude(c_queue_destroy(queue%pointer), stat)
      queue%pointer = c_null_ptr
   end subroutine

   ! ---- Arenas ----

   subroutine pumice_arena_create(queue, arena, alignment, poison, stat, host_twin)
      type(pumice_queue), intent(in) :: queue
      type(pumice_arena), intent(out) :: arena
      integer, intent(in), optional :: alignment
      logical, intent(in), optional :: poison, host_twin
      integer, intent(out), optional :: stat
      type(c_arena_options) :: options
      options = c_arena_options(c_sizeof(options), given_or(0, alignment), is_set(poison), &
                                merge(1, 0, logical(is_set(host_twin))))
      call conclude(c_arena_create(queue%pointer, options, arena%pointer), stat)
   end subroutine

   subroutine pumice_arena_destroy(arena, stat)
      type(pumice_arena), intent(inout) :: arena
      integer, intent(out), optional :: stat
      call conclude(c_arena_destroy(arena%pointer), stat)
      arena%pointer = c_null_ptr
   end subroutine

   ! Giving `steps`, the first and the last, implies pumice_lifetime_steps.
   subroutine reserve_64(arena, bytes, reservation, memory_class, lifetime, name, steps, stat)
      type(pumice_arena), intent(in) :: arena
      integer(i8), intent(in) :: bytes
      type(pumice_reservation), intent(out) :: reservation
      integer, intent(in), optional :: memory_class, lifetime, steps(2)
      character(*), intent(in), optional :: name
      integer, intent(out), optional :: stat
      character(kind=c_char), allocatable, target :: room(:)
      type(c_reserve_params) :: params
      if (bytes < 0) then
         call conclude(invalid('a reservation cannot have '//decimal(bytes)//' bytes'), stat)
         return
      end if
      params = c_reserve_params(c_sizeof(params), bytes, given_or(0, memory_class), &
                                given_or(0, lifetime), to_c(room, name), 0, 0)
      if (present(steps)) then
         params%lifetime = given_or(pumice_lifetime_steps, lifetime)
         params%first_step = steps(1)
         params%last_step = steps(2)
      end if
      call conclude(c_arena_reserve(arena%pointer, params, reservation), stat)
   end subroutine

   subroutine reserve_32(arena, bytes, reservation, memory_class, lifetime, name, steps, stat)
      type(pumice_arena), intent(in) :: arena
      integer(c_int32_t), intent(in) :: bytes
      type(pumice_reservation), intent(out) :: reservation
      integer, intent(in), optional :: memory_class, lifetime, steps(2)
      character(*), intent(in), optional :: name
      integer, intent(out), optional :: stat
      call reserve_64(arena, int(bytes, i8), reservation, memory_class, lifetime, name, steps, stat)
   end subroutine

   subroutine pumice_arena_instantiate(arena, stat)
      type(pumice_arena), intent(in) :: arena
      integer, intent(out), optional :: stat
      call conclude(c_arena_instantiate(arena%pointer), stat)
   end subroutine

   subroutine pumice_arena_step(arena, step, stat)
      type(pumice_arena), intent(in) :: arena
      integer, intent(in) :: step
      integer, intent(out), optional :: stat
      call conclude(c_arena_step(arena%pointer, int(step, c_int)), stat)
   end subroutine

   subroutine pumice_arena_reset(arena, stat)
      type(pumice_arena), intent(in) :: arena
      integer, intent(out), optional :: stat
      call conclude(c_arena_reset(arena%pointer), stat)
   end subroutine

   type(c_arena_hook) function hook_of(allocated, freeing, context, map, unmap) result(hook)
      procedure(allocated_hook), optional :: allocated
      procedure(freeing_hook), optional :: freeing
      type(c_ptr), intent(in), optional :: context
      procedure(map_hook), optional :: map
      procedure(unmap_hook), optional :: unmap
      hook%size = c_sizeof(hook)
      if (present(allocated)) hook%allocated = c_funloc(allocated)
      if (present(freeing)) hook%freeing = c_funloc(freeing)
      if (present(context)) hook%context = context
      if (present(map)) hook%map = c_funloc(map)
      if (present(unmap)) hook%unmap = c_funloc(unmap)
   end function

   subroutine pumice_arena_add_hook(arena, allocated, freeing, context, stat, map, unmap)
      type(pumice_arena), intent(in) :: arena
      procedure(allocated_hook), optional :: allocated
      procedure(freeing_hook), optional :: freeing
      type(c_ptr), intent(in), optional :: context
      procedure(map_hook), optional :: map
      procedure(unmap_hook), optional :: unmap
      integer, intent(out), optional :: stat
      call conclude(c_arena_add_hook(arena%pointer, &
                                     hook_of(allocated, freeing, context, map, unmap)), stat)
   end subroutine

   subroutine pumice_arena_remove_hook(arena, allocated, freeing, context, stat, map, unmap)
      type(pumice_arena), intent(in) :: arena
      procedure(allocated_hook), optional :: allocated
      procedure(freeing_hook), optional :: freeing
      type(c_ptr), intent(in), optional :: context
      procedure(map_hook), optional :: map
      procedure(unmap_hook), optional :: unmap
      integer, intent(out), optional :: stat
      call conclude(c_arena_remove_hook(arena%pointer, &
                                        hook_of(allocated, freeing, context, map, unmap)), stat)
   end subroutine

   subroutine pumice_arena_read_usage(arena, memory_class, usage, name, stat)
      type(pumice_arena), intent(in) :: arena
      integer, intent(in) :: memory_class
      type(pumice_arena_usage), intent(out) :: usage
      character(*), intent(in), optional :: name
      integer, intent(out), optional :: stat
      character(kind=c_char), allocatable, target :: room(:)
      usage%size = c_sizeof(usage)
      call conclude(c_arena_read_usage(arena%pointer, int(memory_class, c_int), to_c(room, name), &
                                       usage), stat)
   end subroutine
end module
