add_library(fuzz_targets OBJECT fuzz.c machine.c run_directory.c settings.c text.c)
target_link_libraries(fuzz_targets PUBLIC rw_testing PkgConfig::hwloc PkgConfig::jansson)
target_link_options(fuzz_targets INTERFACE LINKER:--wrap=rwi_command_run)
target_compile_definitions(fuzz_targets PRIVATE
  FAKE_NVML="${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/nvml/libnvidia-ml.so.1")
add_dependencies(fuzz_targets fake_nvml)

target_link_libraries(fuzz_corpus PRIVATE fuzz_targets)
target_compile_definitions(fuzz_corpus PRIVATE FUZZ_CORPUS="${CMAKE_CURRENT_SOURCE_DIR}/corpus")

# scripts/fuzz makes such a build.
if(CMAKE_C_FLAGS MATCHES "fuzzer-no-link")
  add_executable(fuzzer fuzzer.c)
  target_link_libraries(fuzzer PRIVATE fuzz_targets)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer LINKER:--wrap=hwloc_topology_set_xmlbuffer)
endif()
