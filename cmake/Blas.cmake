# libpumice_blas. It finds libpumice beside itself, so that it can be preloaded from anywhere.
add_library(pumice_blas SHARED src/compat/blas.c)
add_library(Pumice::blas ALIAS pumice_blas)
target_link_libraries(pumice_blas PUBLIC pumice PRIVATE Threads::Threads)
target_compile_options(pumice_blas PRIVATE -fno-plt)
target_link_options(pumice_blas PRIVATE -Wl,-z,nodelete) # a thread's end calls into it
set_target_properties(pumice_blas PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                      INSTALL_RPATH "$ORIGIN")

add_executable(blas_peers bench/blas_peers.c)
target_link_libraries(blas_peers PRIVATE pumice_blas pumice_timing ${CMAKE_DL_LIBS})
set_target_properties(blas_peers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
