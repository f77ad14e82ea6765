# The libraries that are preloaded in front of rocBLAS and cuBLAS. Neither links a vendor's library,
# and each finds libpumice beside itself.
set(layers ${PROJECT_SOURCE_DIR}/src/compat/layers)
add_library(pumice_layers STATIC ${layers}/product.c ${layers}/streams.c ${layers}/symbols.c)
target_include_directories(pumice_layers PUBLIC src)
target_compile_definitions(pumice_layers PUBLIC _GNU_SOURCE)
target_link_libraries(pumice_layers PUBLIC pumice Threads::Threads ${CMAKE_DL_LIBS})

add_library(pumice_rocblas SHARED ${layers}/rocblas.c ${layers}/gemv.c)
add_library(pumice_cublas SHARED ${layers}/cublas.c ${layers}/cublas_lt.c)
foreach(layer pumice_rocblas pumice_cublas)
  target_link_libraries(${layer} PRIVATE pumice_layers)
  set_target_properties(${layer} PROPERTIES INSTALL_RPATH "$ORIGIN")
endforeach()
