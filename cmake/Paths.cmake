# The installed folders. Each is found from another by a relative path, so that a prefix can move.
include(GNUInstallDirs)

# pumice_path_between(VARIABLE FROM TO), where FROM and TO are as CMAKE_INSTALL_LIBDIR is. If either
# is absolute it does not move with the prefix, and the result is absolute too.
function(pumice_path_between variable from to)
  if(IS_ABSOLUTE ${from} OR IS_ABSOLUTE ${to})
    cmake_path(ABSOLUTE_PATH to BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} NORMALIZE)
  else()
    cmake_path(RELATIVE_PATH to BASE_DIRECTORY ${from})
  endif()
  set(${variable} ${to} PARENT_SCOPE)
endfunction()

pumice_path_between(libraries ${CMAKE_INSTALL_BINDIR} ${CMAKE_INSTALL_LIBDIR})
pumice_path_between(headers ${CMAKE_INSTALL_BINDIR} ${CMAKE_INSTALL_INCLUDEDIR})
set_source_files_properties(cli/folders.c PROPERTIES COMPILE_DEFINITIONS
                            "LIBRARY_FOLDER=\"${libraries}\";HEADER_FOLDER=\"${headers}\"")
