! pumice_arena_get, as the subroutine GET, for arrays of that RANK.
   subroutine GET(arena, reservation, array, shape, offset, stat, twin)
      type(pumice_arena), intent(in) :: arena
      type(pumice_reservation), intent(in) :: reservation
      ELEMENT, pointer, intent(out) :: array(COLONS)
      integer, intent(in) :: shape(RANK)
      integer(i8), intent(in), optional :: offset
      integer, intent(out), optional :: stat
      logical, intent(in), optional :: twin
      integer(i8) :: extents(RANK)
      type(c_ptr) :: address
      nullify (array)
      extents = shape
      if (carve(arena, reservation, element_bytes, extents, offset, twin, address, stat)) &
         call c_f_pointer(address, array, extents)
   end subroutine
#undef GET
#undef RANK
#undef COLONS
