! Pumice from Fortran: the module that programs use. docs/fortran.md describes it.
!
! A call's last argument is an optional `stat`. Without it a failure stops the program, with its
! cause, as ALLOCATE does.
module pumice
   use pumice_c, only: pumice_ok, pumice_invalid_argument, pumice_bad_data, pumice_no_memory, &
                       pumice_no_device, pumice_unsupported, pumice_timeout, pumice_file_error, &
                       pumice_driver_error, pumice_device_fault, pumice_last_error, &
                       pumice_set_last_error, pumice_reservation, pumice_arena_usage, &
                       pumice_gemm_group, pumice_i8, pumice_e4m3, pumice_e5m2, pumice_e4m3_fnuz, &
                       pumice_e5m2_fnuz
   use pumice_runtime
   use pumice_arrays, only: pumice_arena_get, pumice_copy, pumice_copy_2d, pumice_fill
   use pumice_products
   use pumice_bags
   use pumice_openacc, only: pumice_map_openacc
   use pumice_openmp, only: pumice_map_openmp
   use pumice_ectrans
   implicit none
   private :: create_on_device, free_function
end module
