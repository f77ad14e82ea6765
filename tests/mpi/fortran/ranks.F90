! Exchanges, with the communicators of `mpi_f08` if F08 is defined, and else with integers.
program ranks
   use, intrinsic :: iso_c_binding
   use checks
   use pumice_mpi
#if defined(F08)
   use mpi_f08
   implicit none
#define HANDLE(kind) type(kind)
#elif defined(MPIF_H)
   implicit none
   include 'mpif.h'
   type, bind(c) :: mpi_comm ! as mpi_f08 has it
      integer :: mpi_val
   end type
#define HANDLE(kind) integer
#else
   use mpi
   implicit none
#define HANDLE(kind) integer
#endif
   HANDLE(mpi_comm) :: reversed
   type(pumice_mpi_comm) :: comm
   integer :: world_rank, world_size, ierror

   call pumice_mpi_device_open(mpi_comm_world, device, stat)
   call refused('MPI_Init')
   call mpi_init(ierror)
   call mpi_comm_rank(mpi_comm_world, world_rank, ierror)
   call mpi_comm_size(mpi_comm_world, world_size, ierror)
   call mpi_comm_split(mpi_comm_world, 0, -world_rank, reversed, ierror)
   call pumice_mpi_device_open(reversed, device)
#ifdef MPIF_H
   call pumice_mpi_device_open(mpi_comm(reversed), device)
#endif
   call open_all()
   call pumice_mpi_comm_create(reversed, device, comm, piece_bytes=256)
   call check(comm%rank == world_size - 1 - world_rank .and. comm%ranks == world_size, 'the ranks')
   call check(len(comm%reason) > 0, 'the reason')
   call check((comm%path == pumice_mpi_direct) .eqv. (comm%awareness >= pumice_mpi_aware_forced), &
              'the path')
   call equal_shares()
   call uneven_shares()
   call planned_shares()
   call halos()
   call own_messages()
   call pumice_mpi_comm_destroy(comm)
   call close_all()
   call mpi_finalize(ierror)

contains

   subroutine equal_shares()
      complex(real32), pointer :: both(:, :, :)
      complex(real32) :: host(300, 0:comm%ranks - 1)
      integer :: i, peer
      call pumice_arena_get(arena, plan(16*size(host), pumice_memory_communication), both, &
                            [shape(host), 2])
      host(:, :) = reshape([((cmplx(i, 10*comm%rank + peer), i=1, 300), peer=0, comm%ranks - 1)], &
                           shape(host))
      call pumice_copy(queue, both(:, :, 1), host)
      call pumice_mpi_alltoall(comm, queue, both(:, :, 1), both(:, :, 2), 300_int64)
      call pumice_copy(queue, host, both(:, :, 2))
      call check(all(nint(real(host)) == spread([(i, i=1, 300)], 2, comm%ranks)), 'real parts')
      call check(all(nint(aimag(host(7, :))) == [(10*peer + comm%rank, peer=0, comm%ranks - 1)]), &
                 'imaginary parts')
   end subroutine

   ! Rank r sends r elements to each, and they land in the reverse order of the senders.
   subroutine uneven_shares()
      integer(int64) :: sent(comm%ranks), received(comm%ranks), offsets(comm%ranks)
      integer(int32) :: send(comm%rank*comm%ranks), receive(comm%ranks, comm%ranks)
      integer :: peer
      sent = comm%rank
      received = [(peer, peer=0, comm%ranks - 1)]
      offsets = comm%ranks*(comm%ranks - 1 - received)
      send = comm%rank
      receive = 0
      call pumice_mpi_alltoallv(comm, queue, send, receive, sent, received, receive_offsets=offsets)
      call check(all(sum(receive, 1) == [(peer**2, peer=comm%ranks - 1, 0, -1)]), 'uneven shares')

      call pumice_mpi_alltoallv(comm, queue, send(merge(2, 1, comm%rank == 1):), receive, sent, &
                                received, stat=stat)
      call refused('rank 1: the share for rank')
      call pumice_mpi_alltoallv(comm, queue, send, receive, sent(merge(2, 1, comm%rank == 1):), &
                                received, stat=stat)
      call refused('rank 1: the send counts and offsets need an entry for each')
   end subroutine

   ! Here counts and offsets are default integers.
   subroutine planned_shares()
      real(real64), target, asynchronous :: send(comm%ranks), receive(comm%ranks)
      type(pumice_mpi_plan) :: exchange
      integer :: ones(comm%ranks), places(comm%ranks), peer, turn
      logical :: finished
      ones = 1
      places = [(peer, peer=comm%ranks - 1, 0, -1)]
      send = comm%rank
      call pumice_mpi_alltoall(comm, queue, send, receive, 1)
      call check(all(nint(receive) == places(comm%ranks:1:-1)), 'a default count')
      call pumice_mpi_alltoallv(comm, queue, send, receive, ones, ones, receive_offsets=places)
      call check(all(nint(receive) == places), 'default offsets')

      call pumice_mpi_plan_alltoallv(comm, send, receive, ones, ones, exchange, &
                                     receive_offsets=places)
      do turn = 1, 2
         send = 10*turn + comm%rank
         call pumice_mpi_start(exchange)
         finished = .false.
         do while (.not. finished)
            call pumice_mpi_test(exchange, finished)
         end do
         call check(all(nint(receive) == 10*turn + places), 'a plan')
      end do
      call pumice_mpi_plan_destroy(exchange)
   end subroutine

   ! Each rank's second column goes to the first column of the next rank, if there is one.
   subroutine halos()
      integer(int32), pointer :: field(:, :)
      integer(int32) :: host(100, 2)
      type(pumice_mpi_plan) :: exchange
      integer :: next, previous
      next = merge(comm%rank + 1, mpi_proc_null, comm%rank < comm%ranks - 1)
      previous = merge(comm%rank - 1, mpi_proc_null, comm%rank > 0)
      call pumice_arena_get(arena, plan(800, pumice_memory_communication), field, shape(host))
      call pumice_mpi_plan_neighbours(comm, field, field, [pumice_mpi_message(next, 101, 100)], &
                                      [pumice_mpi_message(previous, 0, 100)], exchange, stat)
      call refused('rank 0: the share for rank 1 reaches past the 200 elements of `send`')
      call pumice_mpi_plan_neighbours(comm, field, field, [pumice_mpi_message(next, 100, 100)], &
                                      [pumice_mpi_message(previous, 0, 100)], exchange)
      host = comm%rank
      call pumice_copy(queue, field, host)
      call pumice_mpi_start(exchange, queue)
      call pumice_mpi_wait(exchange)
      call pumice_copy(queue, host, field)
      call check(all(host(:, 1) == max(comm%rank - 1, 0) .and. host(:, 2) == comm%rank), 'a halo')
      call pumice_mpi_plan_destroy(exchange)
   end subroutine

   subroutine own_messages()
      real(real64), pointer, contiguous :: send(:), receive(:)
      real(real64), pointer :: both(:, :)
      real(real64) :: host(500)
      HANDLE(mpi_request) :: request
      integer :: memory_class
      memory_class = pumice_memory_pinned
      if (comm%path == pumice_mpi_direct) memory_class = pumice_memory_communication
      call pumice_arena_get(arena, plan(8000, memory_class), both, [500, 2])
      call c_f_pointer(c_loc(both(1, 1)), send, [500])
      call c_f_pointer(c_loc(both(1, 2)), receive, [500])
      host = comm%rank
      call pumice_copy(queue, send, host)
      call pumice_queue_wait(queue)
      call mpi_isend(send, 500, mpi_real8, modulo(comm%rank + 1, comm%ranks), 0, reversed, &
                     request, ierror)
      call mpi_recv(receive, 500, mpi_real8, mpi_any_source, 0, reversed, mpi_status_ignore, ierror)
      call mpi_wait(request, mpi_status_ignore, ierror)
      call pumice_copy(queue, host, receive)
      call check(all(nint(host) == modulo(comm%rank - 1, comm%ranks)), 'the program''s own message')
   end subroutine
end program
