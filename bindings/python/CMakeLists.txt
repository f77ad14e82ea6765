# The Python package. Its extension keeps to Python 3.10's stable ABI, so one wheel serves them all.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_library(pumice_python MODULE ${sources})
target_link_libraries(pumice_python PRIVATE pumice Python::Module Threads::Threads)
target_compile_definitions(pumice_python PRIVATE Py_LIMITED_API=0x030a0000)
set_target_properties(pumice_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY . INSTALL_RPATH "$ORIGIN/lib")
add_dependencies(pumice_python pumice_command pumice_blas pumice_rocblas pumice_cublas)

# The package holds a small prefix of its own, for the command. A wheel has no links, so each
# library goes in once, under the name that it is looked for by.
set(CMAKE_INSTALL_MESSAGE NEVER)
set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY pumice DESTINATION . ${in_wheel} PATTERN __pycache__ EXCLUDE)
install(TARGETS pumice_python DESTINATION pumice ${in_wheel})
install(PROGRAMS $<TARGET_FILE:pumice_command> DESTINATION pumice/bin ${in_wheel})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION pumice ${in_wheel})
install(PROGRAMS $<TARGET_FILE:pumice> RENAME $<TARGET_SONAME_FILE_NAME:pumice>
        DESTINATION pumice/lib ${in_wheel})
foreach(layer pumice_blas pumice_rocblas pumice_cublas)
  install(PROGRAMS $<TARGET_FILE:${layer}> RENAME lib${layer}.so DESTINATION pumice/lib ${in_wheel})
endforeach()

if(SKBUILD)
  set_target_properties(pumice PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
  set_target_properties(pumice_command PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/../lib")
  install(PROGRAMS $<TARGET_FILE:pumice_bundles> DESTINATION pumice/lib ${in_wheel})

  # The licences of the libraries that are linked in, where Debian and Ubuntu keep them.
  foreach(package libzstd zlib1g libjansson)
    install(FILES /usr/share/doc/${package}-dev/copyright RENAME ${package}.txt OPTIONAL
            DESTINATION ${SKBUILD_METADATA_DIR}/licenses ${in_wheel})
  endforeach()
endif()

# The same layout in the build, for PYTHONPATH.
add_custom_target(python_package ALL
                  ${CMAKE_COMMAND} -DCMAKE_INSTALL_COMPONENT=python
                  -DCMAKE_INSTALL_PREFIX=${PROJECT_BINARY_DIR}/python -P cmake_install.cmake)
add_dependencies(python_package pumice_python)
