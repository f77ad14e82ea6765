# pumice_add_kernels(OUTPUT SOURCE [TARGETS list] [OPTIONS option...] [DEPENDS file...])
#
# Adds the rule that compiles SOURCE into the bundle OUTPUT. TARGETS defaults to PUMICE_TARGETS if
# that is set, else to all; OPTIONS go to `pumice cc`. Make some target depend on OUTPUT.
function(pumice_add_kernels output source)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" TARGETS "OPTIONS;DEPENDS")
  if(NOT arg_TARGETS)
    set(arg_TARGETS "${PUMICE_TARGETS}")
  endif()
  if(NOT arg_TARGETS)
    set(arg_TARGETS all)
  endif()
  string(REPLACE ";" "," targets "${arg_TARGETS}")
  if(PUMICE_CLANG)
    list(APPEND arg_OPTIONS --clang ${PUMICE_CLANG})
  endif()
  if(TARGET pumice-cc)
    set(compiler pumice-cc)
    if(CMAKE_CROSSCOMPILING) # or clang would make the CPU's code for the machine that it runs on
      list(APPEND arg_OPTIONS "--cpu-flags=--target=${CMAKE_SYSTEM_PROCESSOR}-linux-gnu -fuse-ld=lld")
    endif()
  elseif(TARGET Pumice::command)
    set(compiler Pumice::command cc)
  else()
    find_program(PUMICE_COMMAND pumice REQUIRED)
    set(compiler ${PUMICE_COMMAND} cc)
  endif()

  cmake_path(ABSOLUTE_PATH source)
  cmake_path(ABSOLUTE_PATH output BASE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  cmake_path(GET output FILENAME name)
  # Rewritten only when it changes, and so rebuilds the bundle just then.
  file(GENERATE OUTPUT ${output}.options CONTENT "${targets} ${arg_OPTIONS}")
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${compiler} ${source} -o ${output} --targets ${targets} ${arg_OPTIONS}
    DEPENDS ${source} ${output}.options ${arg_DEPENDS}
    COMMENT "Compiling kernels ${name}"
    COMMAND_EXPAND_LISTS VERBATIM)
endfunction()
