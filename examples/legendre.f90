! The middle of a spectral transform, as in a weather model, there and back:
!
!     mpirun -n 3 legendre
!
!     spectra by wavenumber -> Legendre transform -> transposition -> waves by latitude
!     spectra by wavenumber <- Legendre transform <- transposition <-/
!
! Each wavenumber m is a matrix product of its own size, and all of a rank's are one grouped GEMM.
! The buffers between the stages are an arena's pipeline.
program legendre
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use mpi_f08
   use pumice
   use pumice_mpi
   implicit none

   integer, parameter :: truncation = 95, latitudes = truncation + 1, fields = 20
   real(real64), parameter :: pi = acos(-1.0_real64)

   type(pumice_device) :: device
   type(pumice_queue) :: queue
   type(pumice_mpi_comm) :: comm
   type(pumice_arena) :: lasting, passing

   ! Wavenumbers are dealt out in turn, since the low ones are the most work, and latitudes in runs.
   integer, allocatable :: waves(:), wave_counts(:), first_latitude(:), latitude_counts(:)
   integer :: coefficients ! of this rank's wavenumbers together
   real(real64) :: sines(latitudes), weights(latitudes)
   real(real64), allocatable :: start(:, :), middle(:, :), finish(:, :)
   real(real64), pointer :: polynomials(:, :), weighted(:, :) ! on the device

   call mpi_init()
   call pumice_mpi_device_open(mpi_comm_world, device)
   call pumice_queue_create(device, queue)
   call pumice_mpi_comm_create(mpi_comm_world, device, comm)
   call pumice_arena_create(queue, lasting)
   call pumice_arena_create(queue, passing)

   call distribute()
   call find_gaussian_latitudes()
   call upload_polynomials()
   call there_and_back()
   call report()

   call pumice_arena_destroy(passing)
   call pumice_arena_destroy(lasting)
   call pumice_mpi_comm_destroy(comm)
   call pumice_queue_destroy(queue)
   call mpi_finalize()

contains

   subroutine there_and_back()
      type(pumice_reservation) :: stages(7)
      real(real64), pointer :: spectra(:, :), by_wave(:, :, :), arrived(:), by_latitude(:, :)
      integer(int64) :: wave_shares(comm%ranks), latitude_shares(comm%ranks)
      integer :: own_waves, own_latitudes
      own_waves = size(waves)
      own_latitudes = latitude_counts(comm%rank)
      wave_shares = int(fields, int64)*own_waves*latitude_counts
      latitude_shares = int(fields, int64)*wave_counts*own_latitudes

      call pumice_arena_reset(passing)
      stages(1) = stage('spectra', size(start, kind=int64), pumice_memory_device)
      stages(2) = stage('by wavenumber', sum(wave_shares), pumice_memory_communication)
      stages(3) = stage('by sender', sum(latitude_shares), pumice_memory_communication)
      stages(4) = stage('by latitude', sum(latitude_shares), pumice_memory_device)
      stages(5) = stage('by sender', sum(latitude_shares), pumice_memory_communication)
      stages(6) = stage('by wavenumber', sum(wave_shares), pumice_memory_communication)
      stages(7) = stage('spectra', size(start, kind=int64), pumice_memory_device)
      call pumice_arena_instantiate(passing)

      call pumice_arena_get(passing, stages(1), spectra, shape(start))
      call pumice_copy(queue, spectra, start)

      ! Latitude is the last index, so the product writes each rank's share in one piece.
      call pumice_arena_step(passing, 1)
      call pumice_arena_get(passing, stages(2), by_wave, [fields, own_waves, latitudes])
      call pumice_gemm(queue, groups(inverse=.true.), spectra, polynomials, by_wave, &
                       transpose_b=.true.)

      call pumice_arena_step(passing, 2)
      call pumice_arena_get(passing, stages(3), arrived)
      call pumice_mpi_alltoallv(comm, queue, by_wave, arrived, wave_shares, latitude_shares)

      ! Here a model would take its Fourier transforms, and work on the grid.
      call pumice_arena_step(passing, 3)
      call pumice_arena_get(passing, stages(4), by_latitude, shape(middle))
      call regroup(by_latitude, arrived, unpack=.true.)
      call pumice_copy(queue, middle, by_latitude)

      call pumice_arena_step(passing, 4)
      call pumice_arena_get(passing, stages(5), arrived)
      call regroup(by_latitude, arrived, unpack=.false.)

      call pumice_arena_step(passing, 5)
      call pumice_arena_get(passing, stages(6), by_wave, [fields, own_waves, latitudes])
      call pumice_mpi_alltoallv(comm, queue, arrived, by_wave, latitude_shares, wave_shares)

      call pumice_arena_step(passing, 6)
      call pumice_arena_get(passing, stages(7), spectra, shape(finish))
      call pumice_gemm(queue, groups(inverse=.false.), by_wave, weighted, spectra)
      call pumice_copy(queue, finish, spectra)
      call pumice_queue_wait(queue)
   end subroutine

   type(pumice_reservation) function stage(name, elements, memory_class)
      character(*), intent(in) :: name
      integer(int64), intent(in) :: elements
      integer, intent(in) :: memory_class
      call pumice_arena_reserve(passing, 8*elements, stage, memory_class, &
                                pumice_lifetime_pipeline, name)
   end function

   function groups(inverse)
      logical, intent(in) :: inverse
      type(pumice_gemm_group) :: groups(size(waves))
      integer :: i, degrees, before, per_latitude
      per_latitude = fields*size(waves)
      before = 0
      do i = 1, size(waves)
         degrees = truncation + 1 - waves(i)
         if (inverse) then
            groups(i) = pumice_gemm_group(m=fields, n=latitudes, k=degrees, ldc=per_latitude, &
                                          a_offset=fields*before, c_offset=fields*(i - 1))
         else
            groups(i) = pumice_gemm_group(m=fields, n=degrees, k=latitudes, lda=per_latitude, &
                                          a_offset=fields*(i - 1), c_offset=fields*before)
         end if
         groups(i)%b_offset = latitudes*before
         before = before + degrees
      end do
   end function

   ! Moves between one block for each rank, and columns that hold a latitude's every wavenumber.
   subroutine regroup(by_latitude, by_rank, unpack)
      real(real64), pointer, intent(in) :: by_latitude(:, :), by_rank(:)
      logical, intent(in) :: unpack
      real(real64), pointer :: block(:, :), rows(:, :)
      integer :: peer, above
      do peer = 0, comm%ranks - 1
         above = fields*sum(wave_counts(:peer - 1))
         rows => by_latitude(above + 1:above + fields*wave_counts(peer), :)
         block(1:size(rows, 1), 1:size(rows, 2)) => by_rank(above*size(rows, 2) + 1:)
         if (unpack) call pumice_copy_2d(queue, rows, block)
         if (.not. unpack) call pumice_copy_2d(queue, block, rows)
      end do
   end subroutine

   ! ---- Setting up ----

   function waves_of(rank)
      integer, intent(in) :: rank
      integer, allocatable :: waves_of(:)
      integer :: m
      waves_of = [(m, m=rank, truncation, comm%ranks)]
   end function

   ! Made-up coefficients of wavenumber m, by field and degree.
   function spectrum(m)
      integer, intent(in) :: m
      real(real64) :: spectrum(fields, m:truncation)
      integer :: field, n
      do concurrent(field=1:fields, n=m:truncation)
         spectrum(field, n) = sin(real(field + 37*n + 101*m, real64))/(1 + n)
      end do
   end function

   subroutine distribute()
      integer :: peer, i
      allocate (wave_counts(0:comm%ranks - 1), latitude_counts(0:comm%ranks - 1))
      allocate (first_latitude(0:comm%ranks))
      first_latitude(:) = [(1 + latitudes*peer/comm%ranks, peer=0, comm%ranks)]
      latitude_counts(:) = first_latitude(1:) - first_latitude(:comm%ranks - 1)
      wave_counts(:) = [(size(waves_of(peer)), peer=0, comm%ranks - 1)]
      waves = waves_of(comm%rank)
      coefficients = sum(truncation + 1 - waves)
      start = reshape([(spectrum(waves(i)), i=1, size(waves))], [fields, coefficients])
      allocate (finish(fields, coefficients))
      allocate (middle(fields*(truncation + 1), latitude_counts(comm%rank)))
   end subroutine

   ! The orthonormal associated Legendre functions of order m, up to degree `last`, at x.
   function functions(m, last, x) result(p)
      integer, intent(in) :: m, last
      real(real64), intent(in) :: x
      real(real64) :: p(m:last), below
      integer :: n
      p(m) = sqrt(0.5_real64*product([((1 - x*x)*(2*n + 1)/(2*n), n=1, m)]))
      below = 0
      do n = m + 1, last
         p(n) = (x*p(n - 1) - coupling(m, n - 1)*below)/coupling(m, n)
         below = p(n - 1)
      end do
   end function

   real(real64) function coupling(m, n)
      integer, intent(in) :: m, n
      coupling = sqrt(real(n*n - m*m, real64)/abs(4*n*n - 1))
   end function

   ! The roots of the polynomial of degree `latitudes`, by Newton's method, and their weights.
   subroutine find_gaussian_latitudes()
      real(real64) :: p(0:latitudes), x, slope
      integer :: j, iteration
      do j = 1, latitudes
         x = cos(pi*(j - 0.25_real64)/(latitudes + 0.5_real64))
         do iteration = 1, 8
            p = functions(0, latitudes, x)
            slope = ((2*latitudes + 1)*coupling(0, latitudes)*p(latitudes - 1) &
                     - latitudes*x*p(latitudes))/(1 - x*x)
            x = x - p(latitudes)/slope
         end do
         sines(j) = x
         weights(j) = 1/sum(p(:latitudes - 1)**2)
      end do
   end subroutine

   subroutine upload_polynomials()
      real(real64), allocatable :: table(:, :)
      type(pumice_reservation) :: plain_table, weighted_table
      integer :: i, j
      allocate (table(latitudes, coefficients))
      do j = 1, latitudes
         table(j, :) = [(functions(waves(i), truncation, sines(j)), i=1, size(waves))]
      end do
      call pumice_arena_reserve(lasting, 8*size(table, kind=int64), plain_table)
      call pumice_arena_reserve(lasting, 8*size(table, kind=int64), weighted_table)
      call pumice_arena_instantiate(lasting)
      call pumice_arena_get(lasting, plain_table, polynomials, shape(table))
      call pumice_arena_get(lasting, weighted_table, weighted, shape(table))
      call pumice_copy(queue, polynomials, table)
      call pumice_copy(queue, weighted, table*spread(weights, 2, coefficients))
   end subroutine

   ! ---- Checking ----

   ! Compares the waves with what one rank gets by MATMUL, and the spectra with those at the start.
   subroutine report()
      real(real64) :: errors(2), checksum, found(fields), expected(fields)
      integer :: order(truncation + 1), peer, i, j, latitude
      type(pumice_arena_usage) :: usage
      order = [(waves_of(peer), peer=0, comm%ranks - 1)]
      errors = [0.0_real64, sum(abs(finish - start))]
      checksum = 0
      do j = 1, size(middle, 2)
         latitude = first_latitude(comm%rank) + j - 1
         do i = 1, size(order)
            found = middle(fields*(i - 1) + 1:fields*i, j)
            expected = matmul(spectrum(order(i)), functions(order(i), truncation, sines(latitude)))
            errors(1) = errors(1) + sum(abs(found - expected))
            checksum = checksum + sum(found**2)*latitude*(1 + order(i))
         end do
      end do
      call mpi_allreduce(mpi_in_place, errors, 2, mpi_real8, mpi_sum, mpi_comm_world)
      call mpi_allreduce(mpi_in_place, checksum, 1, mpi_real8, mpi_sum, mpi_comm_world)
      call pumice_arena_read_usage(passing, pumice_memory_device, usage)
      if (comm%rank == 0) then
         print '(a, i0, 4a)', 'ranks    ', comm%ranks, ', ', &
            merge('direct', 'staged', comm%path == pumice_mpi_direct), ': ', comm%reason
         print '(a, i0, a)', 'arena    ', usage%planned_bytes/1024, ' KiB for 7 stages on rank 0'
         print '(a, es7.1, a, es7.1)', 'errors   in all, there ', errors(1), ' and back ', errors(2)
         print '(a, es15.9)', 'checksum ', checksum
      end if
      if (.not. all(errors < 1e-9_real64)) error stop 'legendre: the result is wrong'
   end subroutine
end program
