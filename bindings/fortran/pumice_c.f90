! The C interface as Fortran sees it, and what the other modules share. Programs use `pumice`.
module pumice_c
   use, intrinsic :: iso_c_binding
   use, intrinsic :: iso_fortran_env, only: error_unit
   implicit none

   integer, parameter :: i8 = c_int64_t
   integer(i8), parameter :: forever = -1 ! PUMICE_FOREVER

   enum, bind(c)
      enumerator :: pumice_ok = 0, pumice_invalid_argument, pumice_bad_data, pumice_no_memory, &
         pumice_no_device, pumice_unsupported, pumice_timeout, pumice_file_error, &
         pumice_driver_error, pumice_device_fault
   end enum
   enum, bind(c)
      enumerator :: c_f32 = 1, c_f64 = 4, c_i32 = 5, c_i64 = 6, pumice_i8 = 8, pumice_e4m3, &
         pumice_e5m2, pumice_e4m3_fnuz, pumice_e5m2_fnuz, c_c32, c_c64
      enumerator :: c_column_major = 1, c_batch_invariant = 1
      enumerator :: c_ragged_m = 0, c_ragged_n, c_ragged_k
   end enum

   type, bind(c) :: c_device_info
      integer(c_size_t) :: size
      type(c_ptr) :: name, product, target
      integer(c_int64_t) :: memory_bytes
      integer(c_int) :: backend, compute_units, wave_size
      logical(c_bool) :: integrated
   end type

   type, bind(c) :: c_arena_options
      integer(c_size_t) :: size
      integer(c_int64_t) :: alignment
      logical(c_bool) :: poison
      integer(c_int64_t) :: flags
   end type

   type, bind(c) :: c_reserve_params
      integer(c_size_t) :: size
      integer(c_int64_t) :: bytes
      integer(c_int) :: memory_class, lifetime
      type(c_ptr) :: name
      integer(c_int) :: first_step, last_step
   end type

   type, bind(c) :: c_arena_hook
      integer(c_size_t) :: size
      type(c_funptr) :: allocated = c_null_funptr, freeing = c_null_funptr
      type(c_ptr) :: context = c_null_ptr
      type(c_funptr) :: map = c_null_funptr, unmap = c_null_funptr
   end type

   type, bind(c) :: pumice_reservation
      integer(c_int64_t) :: plan = 0, index = 0
   end type

   type, bind(c) :: pumice_arena_usage
      integer(c_size_t) :: size = 0
      integer(c_int64_t) :: bytes = 0, peak_bytes = 0, planned_bytes = 0, block_bytes = 0
      integer(c_int64_t) :: allocations = 0
   end type

   ! A leading dimension of 0 means no gaps. Offsets count elements, from 0.
   type, bind(c) :: pumice_gemm_group
      integer(c_size_t) :: size = 88
      integer(c_int64_t) :: m = 0, n = 0, k = 0, lda = 0, ldb = 0, ldc = 0
      integer(c_int64_t) :: a_offset = 0, b_offset = 0, c_offset = 0, bias_offset = 0
   end type

   type, bind(c) :: c_gemm_scale
      integer(c_size_t) :: size = 0
      type(c_ptr) :: data = c_null_ptr
      integer(c_int64_t) :: lines = 0, depth = 0, line_stride = 0, depth_stride = 0, step = 0
   end type

   type, bind(c) :: c_gemm_batch
      integer(c_size_t) :: size = 0
      integer(c_int64_t) :: count = 0, a_step = 0, b_step = 0, c_step = 0, bias_step = 0
      logical(c_bool) :: indirect = .false.
      type(c_ptr) :: ends = c_null_ptr
      integer(c_int) :: ragged = c_ragged_m
   end type

   type, bind(c) :: c_gemm_params
      integer(c_size_t) :: size = 0
      integer(c_int64_t) :: m = 0, n = 0, k = 0
      integer(c_int) :: type = 0, c_type = 0, layout = c_column_major
      logical(c_bool) :: transpose_a = .false., transpose_b = .false.
      type(c_ptr) :: a = c_null_ptr, b = c_null_ptr, c = c_null_ptr
      integer(c_int64_t) :: lda = 0, ldb = 0, ldc = 0
      type(c_ptr) :: alpha = c_null_ptr
      real(c_double) :: beta = 0
      type(c_ptr) :: bias = c_null_ptr
      integer(c_int) :: activation = 0, precision = 0
      type(c_ptr) :: workspace = c_null_ptr
      integer(c_int64_t) :: workspace_bytes = 0
      type(c_ptr) :: kernel = c_null_ptr, batch = c_null_ptr, groups = c_null_ptr
      integer(c_int64_t) :: group_count = 0
      type(c_ptr) :: device_alpha = c_null_ptr, device_beta = c_null_ptr
      integer(c_int) :: scalar_type = 0
      integer(c_int64_t) :: flags = 0
      type(c_ptr) :: a_scale = c_null_ptr, b_scale = c_null_ptr
      integer(c_int) :: b_type = 0
      logical(c_bool) :: conjugate_a = .false., conjugate_b = .false.
      real(c_double) :: alpha_imaginary = 0, beta_imaginary = 0
   end type

   type, bind(c) :: c_table
      integer(c_size_t) :: size
      type(c_ptr) :: data
      integer(c_int64_t) :: rows, columns, stride
      integer(c_int) :: type
      logical(c_bool) :: has_padding = .false.
      integer(c_int64_t) :: padding_index = 0
      integer(c_int) :: quantization = 0, optimizer = 0
      type(c_ptr) :: optimizer_state = c_null_ptr, random_state = c_null_ptr, cache = c_null_ptr
      type(c_ptr) :: exp_avg = c_null_ptr, exp_avg_sq = c_null_ptr, step = c_null_ptr
   end type

   type, bind(c) :: c_embed_params
      integer(c_size_t) :: size
      type(c_ptr) :: tables
      integer(c_int64_t) :: table_count, batch
      type(c_ptr) :: indices
      integer(c_int64_t) :: index_count
      type(c_ptr) :: offsets
      integer(c_int64_t) :: offset_count
      integer(c_int) :: index_type, offset_type
      type(c_ptr) :: weights, output
      integer(c_int64_t) :: output_stride
      integer(c_int) :: output_type, pooling
      type(c_ptr) :: kernel = c_null_ptr, workspace = c_null_ptr
      integer(c_int64_t) :: workspace_bytes = 0
      type(c_ptr) :: features = c_null_ptr
      integer(c_int) :: index_policy = 0
      type(c_ptr) :: skipped = c_null_ptr, weights_f64 = c_null_ptr
   end type

   type, bind(c) :: c_backward_params
      integer(c_size_t) :: size
      type(c_ptr) :: forward, gradient
      integer(c_int64_t) :: gradient_stride
      integer(c_int) :: gradient_type, optimizer
      real(c_float) :: learning_rate, epsilon
      type(c_ptr) :: device_learning_rate = c_null_ptr, sparse = c_null_ptr
      type(c_ptr) :: weight_gradients = c_null_ptr, workspace = c_null_ptr
      integer(c_int64_t) :: workspace_bytes = 0
      real(c_double) :: beta1, beta2
      real(c_float) :: weight_decay
      integer(c_int) :: decay_mode
      real(c_float) :: max_gradient
   end type

   interface
      type(c_ptr) function c_last_error() bind(c, name='pumice_last_error')
         import
      end function
      subroutine c_set_last_error(text) bind(c, name='pumice_set_last_error')
         import
         character(kind=c_char), intent(in) :: text(*)
      end subroutine
      integer(c_size_t) function c_strlen(text) bind(c, name='strlen')
         import
         type(c_ptr), value :: text
      end function

      integer(c_int) function c_device_open(name, device) bind(c, name='pumice_device_open')
         import
         type(c_ptr), value :: name
         type(c_ptr) :: device
      end function
      integer(c_int) function c_device_of(memory, device) bind(c, name='pumice_device_of')
         import
         type(c_ptr), value :: memory
         type(c_ptr) :: device
      end function
      integer(c_int) function c_device_describe(device, info) bind(c, name='pumice_device_describe')
         import
         type(c_ptr), value :: device
         type(c_device_info) :: info
      end function
      integer(c_int) function c_device_make_current(device) &
         bind(c, name='pumice_device_make_current')
         import
         type(c_ptr), value :: device
      end function

      integer(c_int) function c_queue_create(device, options, queue) &
         bind(c, name='pumice_queue_create')
         import
         type(c_ptr), value :: device, options
         type(c_ptr) :: queue
      end function
      integer(c_int) function c_queue_wrap(device, stream, options, queue) &
         bind(c, name='pumice_queue_wrap')
         import
         type(c_ptr), value :: device, stream, options
         type(c_ptr) :: queue
      end function
      integer(c_int) function c_queue_acquire(device, stream, options, queue) &
         bind(c, name='pumice_queue_acquire')
         import
         type(c_ptr), value :: device, stream, options
         type(c_ptr) :: queue
      end function
      integer(c_int) function c_queue_drain(queue, timeout_ns) bind(c, name='pumice_queue_drain')
         import
         type(c_ptr), value :: queue
         integer(c_int64_t), value :: timeout_ns
      end function
      integer(c_int) function c_queue_wait(queue, timeout_ns) bind(c, name='pumice_queue_wait')
         import
         type(c_ptr), value :: queue
         integer(c_int64_t), value :: timeout_ns
      end function
      integer(c_int) function c_queue_destroy(queue) bind(c, name='pumice_queue_destroy')
         import
         type(c_ptr), value :: queue
      end function

      integer(c_int) function c_copy_2d(queue, to, to_pitch, from, from_pitch, row_bytes, rows) &
         bind(c, name='pumice_copy_2d')
         import
         type(c_ptr), value :: queue, to, from
         integer(c_int64_t), value :: to_pitch, from_pitch, row_bytes, rows
      end function
      integer(c_int) function c_fill(queue, to, bytes, pattern, pattern_bytes) &
         bind(c, name='pumice_fill')
         import
         type(c_ptr), value :: queue, to, pattern
         integer(c_int64_t), value :: bytes
         integer(c_int), value :: pattern_bytes
      end function
      integer(c_int) function c_embed(queue, params) bind(c, name='pumice_embed')
         import
         type(c_ptr), value :: queue
         type(c_embed_params), intent(in) :: params
      end function
      integer(c_int) function c_embed_backward(queue, params) bind(c, name='pumice_embed_backward')
         import
         type(c_ptr), value :: queue
         type(c_backward_params), intent(in) :: params
      end function
      integer(c_int) function c_gemm(queue, params) bind(c, name='pumice_gemm')
         import
         type(c_ptr), value :: queue
         type(c_gemm_params), intent(in) :: params
      end function

      integer(c_int) function c_arena_create(queue, options, arena) &
         bind(c, name='pumice_arena_create')
         import
         type(c_ptr), value :: queue
         type(c_arena_options), intent(in) :: options
         type(c_ptr) :: arena
      end function
      integer(c_int) function c_arena_destroy(arena) bind(c, name='pumice_arena_destroy')
         import
         type(c_ptr), value :: arena
      end function
      integer(c_int) function c_arena_reserve(arena, params, reservation) &
         bind(c, name='pumice_arena_reserve')
         import
         type(c_ptr), value :: arena
         type(c_reserve_params), intent(in) :: params
         type(pumice_reservation) :: reservation
      end function
      integer(c_int) function c_arena_instantiate(arena) bind(c, name='pumice_arena_instantiate')
         import
         type(c_ptr), value :: arena
      end function
      integer(c_int) function c_arena_get(arena, reservation, memory, bytes) &
         bind(c, name='pumice_arena_get')
         import
         type(c_ptr), value :: arena
         type(pumice_reservation), value :: reservation
         type(c_ptr) :: memory
         integer(c_int64_t) :: bytes
      end function
      integer(c_int) function c_arena_get_twin(arena, reservation, memory, bytes) &
         bind(c, name='pumice_arena_get_twin')
         import
         type(c_ptr), value :: arena
         type(pumice_reservation), value :: reservation
         type(c_ptr) :: memory
         integer(c_int64_t) :: bytes
      end function
      integer(c_int) function c_arena_step(arena, step) bind(c, name='pumice_arena_step')
         import
         type(c_ptr), value :: arena
         integer(c_int), value :: step
      end function
      integer(c_int) function c_arena_reset(arena) bind(c, name='pumice_arena_reset')
         import
         type(c_ptr), value :: arena
      end function
      integer(c_int) function c_arena_add_hook(arena, hook) bind(c, name='pumice_arena_add_hook')
         import
         type(c_ptr), value :: arena
         type(c_arena_hook), intent(in) :: hook
      end function
      integer(c_int) function c_arena_remove_hook(arena, hook) &
         bind(c, name='pumice_arena_remove_hook')
         import
         type(c_ptr), value :: arena
         type(c_arena_hook), intent(in) :: hook
      end function
      integer(c_int) function c_arena_read_usage(arena, memory_class, name, usage) &
         bind(c, name='pumice_arena_read_usage')
         import
         type(c_ptr), value :: arena, name
         integer(c_int), value :: memory_class
         type(pumice_arena_usage) :: usage
      end function
   end interface

contains

   function from_c(text) result(string)
      type(c_ptr), intent(in) :: text
      character(:), allocatable :: string
      character(kind=c_char), pointer :: letters(:)
      call c_f_pointer(text, letters, [c_strlen(text)])
      allocate (character(size(letters)) :: string)
      string = transfer(letters, string)
   end function

   ! The C form of an optional string, which lasts as long as `room`.
   type(c_ptr) function to_c(room, string)
      character(kind=c_char), allocatable, target, intent(out) :: room(:)
      character(*), intent(in), optional :: string
      to_c = c_null_ptr
      if (.not. present(string)) return
      allocate (room(len_trim(string) + 1))
      room = transfer(trim(string)//c_null_char, room)
      to_c = c_loc(room)
   end function

   function pumice_last_error() result(text)
      character(:), allocatable :: text
      text = from_c(c_last_error())
   end function

   subroutine pumice_set_last_error(text)
      character(*), intent(in) :: text
      call c_set_last_error(trim(text)//c_null_char)
   end subroutine

   integer(c_int) function invalid(text)
      character(*), intent(in) :: text
      call pumice_set_last_error(text)
      invalid = pumice_invalid_argument
   end function

   function decimal(number) result(text)
      integer(i8), intent(in) :: number
      character(:), allocatable :: text
      character(20) :: digits
      integer(i8) :: rest
      integer :: at
      ! An internal write would be refused while the caller is in an output statement.
      rest = number
      do at = len(digits), 1, -1
         digits(at:at) = achar(iachar('0') + abs(mod(rest, 10_i8)))
         rest = rest/10
         if (rest == 0) exit
      end do
      text = repeat('-', merge(1, 0, number < 0))//digits(at:)
   end function

   ! Ends a call as ALLOCATE does: a failure goes to `stat` or, without one, stops the program.
   subroutine conclude(status, stat)
      integer(c_int), intent(in) :: status
      integer, intent(out), optional :: stat
      if (present(stat)) then
         stat = status
      else if (status /= pumice_ok) then
         write (error_unit, '(2a)') 'pumice: ', pumice_last_error()
         error stop 1
      end if
   end subroutine

   integer(c_int) function given_or(default, value)
      integer, intent(in) :: default
      integer, intent(in), optional :: value
      given_or = default
      if (present(value)) given_or = value
   end function

   logical(c_bool) function is_set(flag)
      logical, intent(in), optional :: flag
      is_set = .false.
      if (present(flag)) is_set = logical(flag, c_bool)
   end function
end module
