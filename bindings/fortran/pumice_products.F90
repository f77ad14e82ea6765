! pumice_gemm, once for each pair of types. Its generic names merge in the last module.

module pumice_real32_products
#define OPERAND real(c_float)
#define OUTPUT real(c_float)
#define C_TYPES [c_f32, c_f32]
#include "products.inc"
end module

module pumice_real64_products
#define OPERAND real(c_double)
#define OUTPUT real(c_double)
#define C_TYPES [c_f64, c_f64]
#include "products.inc"
end module

module pumice_complex32_products
#define OPERAND complex(c_float_complex)
#define OUTPUT complex(c_float_complex)
#define C_TYPES [c_c32, c_c32]
#include "products.inc"
end module

module pumice_complex64_products
#define OPERAND complex(c_double_complex)
#define OUTPUT complex(c_double_complex)
#define C_TYPES [c_c64, c_c64]
#include "products.inc"
end module

module pumice_int8_products
#define OPERAND integer(c_int8_t)
#define OUTPUT integer(c_int32_t)
#define C_TYPES [pumice_i8, c_i32]
#include "products.inc"
end module

module pumice_scaled_products
#define OPERAND integer(c_int8_t)
#define OUTPUT real(c_float)
#define C_TYPES [pumice_i8, c_f32]
#define SCALED
#include "products.inc"
end module

module pumice_products
   use pumice_real32_products
   use pumice_real64_products
   use pumice_complex32_products
   use pumice_complex64_products
   use pumice_int8_products
   use pumice_scaled_products
end module
