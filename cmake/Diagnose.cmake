# inspect, doctor, run and tune env. The library gets only what pumice_rocm_settings needs.
file(GLOB survey_sources CONFIGURE_DEPENDS src/diagnose/*.c src/diagnose/binaries/*.c
     src/diagnose/machine/*.c src/diagnose/settings/*.c)
target_sources(pumice_core PRIVATE ${survey_sources})

pumice_layer(pumice_diagnose src/diagnose/doctor/*.c src/diagnose/tune/*.c cli/report.c
             USES pumice_cli pumice_cc)
target_sources(pumice_command PRIVATE cli/inspect.c cli/doctor.c cli/run.c cli/tune_env.c
               cli/tune_report.c)
target_link_libraries(pumice_command PRIVATE pumice_diagnose)

# This code waits on the file system, and -O3 would only make `make run` compile for longer.
if(NOT PUMICE_SANITIZE AND NOT CMAKE_BUILD_TYPE STREQUAL Debug)
  set_source_files_properties(${survey_sources} PROPERTIES COMPILE_OPTIONS -O1)
endif()

if(PUMICE_SANITIZE MATCHES address)
  set_source_files_properties(${survey_sources} PROPERTIES COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
  target_compile_options(pumice_diagnose PRIVATE -fsanitize=fuzzer-no-link)
endif()
