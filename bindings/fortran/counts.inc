! The all-to-alls of exchanges.inc, for counts and offsets of type COUNTER.
   subroutine EQUAL_SHARES(comm, queue, send, receive, count, stat)
      type(pumice_mpi_comm), intent(in) :: comm
      type(pumice_queue), intent(in) :: queue
      ELEMENT, intent(in), target :: send(..)
      ELEMENT, intent(inout), target :: receive(..)
      COUNTER, intent(in) :: count
      integer, intent(out), optional :: stat
      call ANY_SHARES(comm, queue, send, receive, spread(count, 1, comm%ranks), &
                      spread(count, 1, comm%ranks), stat=stat)
   end subroutine

   subroutine ANY_SHARES(comm, queue, send, receive, send_counts, receive_counts, &
                         send_offsets, receive_offsets, stat)
      type(pumice_mpi_comm), intent(in) :: comm
      type(pumice_queue), intent(in) :: queue
      ELEMENT, intent(in), target :: send(..)
      ELEMENT, intent(inout), target :: receive(..)
      COUNTER, intent(in) :: send_counts(:), receive_counts(:)
      COUNTER, intent(in), optional :: send_offsets(:), receive_offsets(:)
      integer, intent(out), optional :: stat
      call conclude(all_to_all(comm, side_of(view_of(send), send_counts, send_offsets), &
                               side_of(view_of(receive), receive_counts, receive_offsets), &
                               queue=queue), stat)
   end subroutine

   subroutine PLAN_SHARES(comm, send, receive, send_counts, receive_counts, plan, &
                          send_offsets, receive_offsets, stat)
      type(pumice_mpi_comm), intent(in) :: comm
      ELEMENT, intent(in), target, asynchronous :: send(..)
      ELEMENT, intent(inout), target, asynchronous :: receive(..)
      COUNTER, intent(in) :: send_counts(:), receive_counts(:)
      type(pumice_mpi_plan), intent(out) :: plan
      COUNTER, intent(in), optional :: send_offsets(:), receive_offsets(:)
      integer, intent(out), optional :: stat
      call conclude(all_to_all(comm, side_of(view_of(send), send_counts, send_offsets), &
                               side_of(view_of(receive), receive_counts, receive_offsets), &
                               plan=plan), stat)
   end subroutine
#undef COUNTER
#undef EQUAL_SHARES
#undef ANY_SHARES
#undef PLAN_SHARES
