# libpumice.a is one object, partly linked with its helpers. Only the interface stays global, so no
# name in it can clash with a program's own, or with the program's zstd, zlib or Jansson.
#
# In a static program with threads, libgfortran calls four more of their functions by weak names, and
# crashes at exit unless something has linked them.
set(for_libgfortran -upthread_mutex_destroy -upthread_cond_destroy -upthread_join -upthread_key_delete)
set(object ${PROJECT_BINARY_DIR}/static/pumice.o)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/static)
add_custom_command(
  OUTPUT ${object}
  COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -o ${object}.whole -Wl,--force-group-allocation
          -Wl,--wrap=stdin,--undefined=__wrap_stdin ${for_libgfortran}
          -Wl,--whole-archive $<TARGET_FILE:pumice_core> -Wl,--no-whole-archive
          $<TARGET_FILE:pumice_io> $<TARGET_FILE:pumice_base>
          ${JANSSON_LIBRARY} ${ZSTD_LIBRARY} ${ZLIB_LIBRARY}
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden --wildcard --keep-global-symbol=pumice_*
          ${object}.whole ${object}
  COMMAND ${CMAKE_COMMAND} -E rm ${object}.whole
  DEPENDS pumice_core pumice_io pumice_base
  COMMENT "Partly linking pumice.o"
  VERBATIM)

add_library(pumice_static STATIC ${object})
add_library(Pumice::pumice_static ALIAS pumice_static)
target_include_directories(pumice_static INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(pumice_static INTERFACE -pthread ${CMAKE_DL_LIBS} m)
set_target_properties(pumice_static PROPERTIES OUTPUT_NAME pumice LINKER_LANGUAGE C
                      ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
