! The exchanges, once for each type, and the module that MPI programs use beside `pumice`.

module pumice_mpi_real32
#define ELEMENT real(c_float)
#include "exchanges.inc"
end module

module pumice_mpi_real64
#define ELEMENT real(c_double)
#include "exchanges.inc"
end module

module pumice_mpi_complex32
#define ELEMENT complex(c_float_complex)
#include "exchanges.inc"
end module

module pumice_mpi_complex64
#define ELEMENT complex(c_double_complex)
#include "exchanges.inc"
end module

module pumice_mpi_int8
#define ELEMENT integer(c_int8_t)
#include "exchanges.inc"
end module

module pumice_mpi_int32
#define ELEMENT integer(c_int32_t)
#include "exchanges.inc"
end module

module pumice_mpi_int64
#define ELEMENT integer(c_int64_t)
#include "exchanges.inc"
end module

module pumice_mpi
   use pumice_mpi_ranks
   use pumice_mpi_shares, only: pumice_mpi_plan, pumice_mpi_message, pumice_mpi_start, &
                                pumice_mpi_test, pumice_mpi_wait, pumice_mpi_plan_destroy
   use pumice_mpi_real32
   use pumice_mpi_real64
   use pumice_mpi_complex32
   use pumice_mpi_complex64
   use pumice_mpi_int8
   use pumice_mpi_int32
   use pumice_mpi_int64
   implicit none
end module
