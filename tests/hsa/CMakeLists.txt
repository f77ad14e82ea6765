# A stand-in for the HSA runtime, on which AMD's own libamdhip64 runs. See rig.h and scripts/test-hip.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

find_path(ROCM_INCLUDE hsa/hsa_ext_amd.h PATHS /opt/rocm/include)
if(NOT ROCM_INCLUDE)
  return()
endif()

add_library(hsa_rig SHARED EXCLUDE_FROM_ALL agents.c code.c memory.c missing.c queues.c rig.c signals.c)
set_target_properties(hsa_rig PROPERTIES OUTPUT_NAME hsa-runtime64 SOVERSION 1 C_VISIBILITY_PRESET default)
target_include_directories(hsa_rig PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_include_directories(hsa_rig SYSTEM PUBLIC ${ROCM_INCLUDE})
target_compile_definitions(hsa_rig PRIVATE _GNU_SOURCE EMULATOR="$<TARGET_FILE:emulator>")
target_compile_options(hsa_rig PRIVATE -Wno-unused-parameter)
target_link_libraries(hsa_rig PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(hsa_rig PRIVATE -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_dependencies(hsa_rig emulator)

foreach(program test_hip test_hip_signals)
  add_executable(${program} EXCLUDE_FROM_ALL ${program}.c support.c)
  target_link_libraries(${program} PRIVATE test_support hsa_rig)
endforeach()
