! The optional arguments that every form of pumice_gemm has, for products.inc.
      logical, intent(in), optional :: transpose_a, transpose_b, batch_invariant
      OUTPUT, intent(in), optional :: alpha, beta
#ifdef SCALED
      real(c_float), intent(in), optional, target :: a_scale(..), b_scale(..)
      integer, intent(in), optional :: a_format, b_format
#else
      logical, intent(in), optional :: conjugate_a, conjugate_b
#endif
