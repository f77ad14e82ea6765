# The AMD emulator: a libamdhip64 that interprets code objects. See docs/emulator.md.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(emulator SHARED ${sources})
set_target_properties(emulator PROPERTIES OUTPUT_NAME amdhip64 C_VISIBILITY_PRESET default)
target_link_libraries(emulator PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)
target_link_options(emulator PRIVATE -fno-sanitize=all -Wl,-z,nodelete,-Bsymbolic)
# Tests spend their time here, so it is fast in every kind of build. Contraction would fuse v_mad_f32.
target_compile_options(emulator PRIVATE -O3 -fno-sanitize=all -ffp-contract=off -fno-math-errno
                       -fno-strict-aliasing -fwrapv -Wno-conversion -Wno-sign-conversion -Wno-shadow)
if(NOT CMAKE_CROSSCOMPILING)
  target_compile_options(emulator PRIVATE -march=native)
endif()
