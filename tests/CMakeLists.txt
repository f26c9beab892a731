rw_require(cmocka libcmocka-dev)

add_library(rw_testing STATIC support/ranks.c support/testing.c)
target_include_directories(rw_testing PUBLIC support ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(rw_testing PUBLIC TEST_VECTORS="${CMAKE_CURRENT_SOURCE_DIR}/vectors")
target_link_libraries(rw_testing PUBLIC rankwise_static PkgConfig::cmocka Threads::Threads m)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)

# Each MODULE/test_NAME.c is a cmocka program, the target MODULE_NAME. It may use the library's internals.
file(GLOB test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.c)
foreach(source IN LISTS test_sources)
  string(REGEX REPLACE "^(.*)/test_(.*)\\.c$" "\\1_\\2" name ${source})
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE rw_testing)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
endforeach()

# MODULE/CMakeLists.txt adds that module's test doubles, helper programs and extra libraries.
rw_add_subdirectories(.)
