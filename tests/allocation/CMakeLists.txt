add_library(allocation_support OBJECT heap.c scenario.c small_run.c)
target_link_libraries(allocation_support PUBLIC rw_testing)
target_compile_definitions(allocation_support PRIVATE XXH_INLINE_ALL)
target_include_directories(allocation_support SYSTEM PRIVATE ${libxxhash_INCLUDE_DIRS})
if(RW_SANITIZE)
  # The allocator runs before a sanitizer has started.
  set_source_files_properties(heap.c PROPERTIES
    COMPILE_DEFINITIONS TEST_SANITIZED COMPILE_OPTIONS -fno-sanitize=all)
endif()
foreach(test allocation_values allocation_files allocation_run allocation_saves allocation_tools)
  target_link_libraries(${test} PRIVATE allocation_support)
endforeach()

target_compile_definitions(allocation_files PRIVATE
  FAKE_NVML="${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/nvml/libnvidia-ml.so.1"
  TWO_SOCKETS="${PROJECT_SOURCE_DIR}/tests/hw/two-sockets.xml")
add_dependencies(allocation_files fake_nvml)
