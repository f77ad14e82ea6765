# Programs for test_layers.py to preload the layers into, and the libraries that they are linked
# with: layer_vendor multiplies on the CPU, and layer_handles leaves HIP to the emulator.
add_library(layer_vendor SHARED vendor.c handles.c)
add_library(layer_handles SHARED handles.c)
foreach(name vendor handles)
  target_include_directories(layer_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(layer_${name} PRIVATE _GNU_SOURCE)
  target_compile_options(layer_${name} PRIVATE -Wno-unused-parameter)
  set_target_properties(layer_${name} PROPERTIES C_VISIBILITY_PRESET default OUTPUT_NAME rocblas-${name})
  if(PUMICE_SANITIZE MATCHES undefined) # like a vendor's, its functions have types of their own
    target_compile_options(layer_${name} PRIVATE -fno-sanitize=function)
  endif()
endforeach()

add_executable(layer_sharer sharer.c)
target_link_libraries(layer_sharer PRIVATE pumice_rocblas pumice_blas layer_handles emulator ${CMAKE_DL_LIBS})

add_executable(layer_opener opener.c)
target_link_libraries(layer_opener PRIVATE ${CMAKE_DL_LIBS})

add_executable(rocblas_caller products.c rocblas_calls.c)
target_link_libraries(rocblas_caller PRIVATE layer_vendor)

# The stand-in comes first. cuBLASLt's descriptors are the real library's, which need no GPU.
find_package(CUDAToolkit 12 QUIET)
if(TARGET CUDA::cublas AND TARGET CUDA::cublasLt)
  add_executable(cublas_caller products.c cublas_calls.c)
  target_compile_options(cublas_caller PRIVATE -Wno-sign-conversion -Wno-sign-compare)
  target_link_libraries(cublas_caller PRIVATE layer_vendor CUDA::cublas CUDA::cublasLt)
endif()

# A rocBLAS for `pumice bench gemm --peer` to find on the emulator: the handles, with the layer's products.
add_library(peer_rocblas MODULE handles.c)
target_compile_options(peer_rocblas PRIVATE -Wno-unused-parameter)
target_link_libraries(peer_rocblas PRIVATE -Wl,--no-as-needed pumice_rocblas emulator)
set_target_properties(peer_rocblas PROPERTIES C_VISIBILITY_PRESET default OUTPUT_NAME rocblas
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/peer)
