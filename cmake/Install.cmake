# What `cmake --install` gives. docs/install.md lists it.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Pumice)
set(module_folder ${CMAKE_INSTALL_LIBDIR}/pumice/fortran)
set(templates ${PROJECT_SOURCE_DIR}/cmake/package)

# ---- Libraries and headers ----

# export_as(NAME TARGET [INCLUDE_FOLDER]): installs TARGET, if it is built, as Pumice::NAME.
function(export_as name target)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
    install(TARGETS ${target} EXPORT Pumice INCLUDES DESTINATION ${ARGN})
  endif()
endfunction()

export_as(pumice pumice ${CMAKE_INSTALL_INCLUDEDIR})
export_as(pumice_static pumice_static ${CMAKE_INSTALL_INCLUDEDIR})
export_as(blas pumice_blas)
export_as(command pumice_command)
export_as(fortran pumice_fortran ${module_folder})
export_as(ectrans pumice_ectrans)
install(TARGETS pumice_rocblas pumice_cublas)
install(DIRECTORY include/pumice TYPE INCLUDE PATTERN detail EXCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/pumice)

# These need MPI's own targets, so each is a set apart, which only projects with MPI load.
foreach(name mpi mpi_fortran)
  if(TARGET pumice_${name})
    set_target_properties(pumice_${name} PROPERTIES EXPORT_NAME ${name})
    install(TARGETS pumice_${name} EXPORT Pumice_${name})
    install(EXPORT Pumice_${name} NAMESPACE Pumice:: DESTINATION ${package_folder}
            FILE targets_${name}.cmake)
  endif()
endforeach()

if(TARGET pumice_fortran)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/bindings/fortran/ DESTINATION ${module_folder}
          FILES_MATCHING PATTERN *.mod PATTERN CMakeFiles EXCLUDE)
endif()

# A cluster has its own compilers and MPI, so both are installed as source, built here or not.
install(FILES include/pumice/detail/status.h include/pumice/detail/status_impl.h
        DESTINATION ${CMAKE_INSTALL_DATADIR}/pumice/src/mpi/pumice/detail COMPONENT sources)
install(DIRECTORY src/mpi bindings/fortran DESTINATION ${CMAKE_INSTALL_DATADIR}/pumice/src
        COMPONENT sources)

# ---- The CMake package ----

install(EXPORT Pumice NAMESPACE Pumice:: DESTINATION ${package_folder} FILE targets.cmake)
write_basic_package_version_file(package/PumiceConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${templates}/PumiceConfig.cmake cmake/PumiceKernels.cmake
        ${PROJECT_BINARY_DIR}/package/PumiceConfigVersion.cmake DESTINATION ${package_folder})

# ---- pkg-config ----

function(install_pkg_config name)
  set(folder ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
  pumice_path_between(includedir ${folder} ${CMAKE_INSTALL_INCLUDEDIR})
  if(NOT IS_ABSOLUTE ${includedir})
    string(PREPEND includedir "\${pcfiledir}/")
  endif()
  configure_file(${templates}/${name}.pc.in package/${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/package/${name}.pc DESTINATION ${folder})
endfunction()

foreach(library pumice pumice_fortran pumice_mpi pumice_mpi_fortran)
  if(TARGET ${library})
    string(REPLACE _ - name ${library})
    install_pkg_config(${name})
  endif()
endforeach()

# ---- The man page, and completion ----

# The page is made from the command's help, so a cross build has one only if it has an emulator.
if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
  set(page ${PROJECT_BINARY_DIR}/package/pumice.1)
  add_custom_command(
    OUTPUT ${page}
    COMMAND ${PROJECT_SOURCE_DIR}/scripts/man-page ${page} ${CMAKE_CROSSCOMPILING_EMULATOR}
            $<TARGET_FILE:pumice_command>
    DEPENDS pumice_command scripts/man-page docs/commands.md
    COMMENT "Writing the man page"
    VERBATIM)
  add_custom_target(pumice_man_page ALL DEPENDS ${page})
  install(FILES ${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

set(data ${CMAKE_INSTALL_DATADIR})
install(FILES cli/completion/pumice.bash DESTINATION ${data}/bash-completion/completions RENAME pumice)
install(FILES cli/completion/pumice.zsh DESTINATION ${data}/zsh/site-functions RENAME _pumice)
install(FILES cli/completion/pumice.fish DESTINATION ${data}/fish/vendor_completions.d)
