! The calls on arrays, once for each type. Their generic names merge in the last module.

module pumice_real32
#define ELEMENT real(c_float)
#include "arrays.inc"
end module

module pumice_real64
#define ELEMENT real(c_double)
#include "arrays.inc"
end module

module pumice_complex32
#define ELEMENT complex(c_float_complex)
#include "arrays.inc"
end module

module pumice_complex64
#define ELEMENT complex(c_double_complex)
#include "arrays.inc"
end module

module pumice_int8
#define ELEMENT integer(c_int8_t)
#include "arrays.inc"
end module

module pumice_int32
#define ELEMENT integer(c_int32_t)
#include "arrays.inc"
end module

module pumice_int64
#define ELEMENT integer(c_int64_t)
#include "arrays.inc"
end module

module pumice_arrays
   use pumice_real32
   use pumice_real64
   use pumice_complex32
   use pumice_complex64
   use pumice_int8
   use pumice_int32
   use pumice_int64
end module
