target_sources(random_kernels PRIVATE answers.c layouts.c)

add_executable(random_write_stream write_stream.c)
target_link_libraries(random_write_stream PRIVATE rankwise_static)

if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  return()
endif()

find_path(SIMDE_INCLUDE_DIR simde/x86/avx512.h)
if(SIMDE_INCLUDE_DIR)
  rw_select_kernels(stand_in avx512_on_avx2.c)
  add_library(random_simde OBJECT ${stand_in})
  target_include_directories(random_simde PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(random_simde PRIVATE -O1 -Wno-psabi -fno-sanitize=all)
  target_link_libraries(random_kernels PRIVATE random_simde)
  target_compile_definitions(random_kernels PRIVATE HAVE_SIMDE)
endif()

find_program(AARCH64_CC aarch64-linux-gnu-gcc)
find_program(QEMU_AARCH64 NAMES qemu-aarch64 qemu-aarch64-static)
find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(AARCH64_CC AND QEMU_AARCH64)
  set(src ${PROJECT_SOURCE_DIR}/src)
  file(GLOB sources CONFIGURE_DEPENDS ${src}/base/*.c ${src}/mesh/*.c ${src}/random/*.c ${src}/random/kernels/*.c)
  list(FILTER sources EXCLUDE REGEX "/(avx|stream|legacy|cuda)[^/]*$")
  file(GLOB checks answers.c emulated_main.c layouts.c)
  set(objects "")
  foreach(source IN LISTS sources checks)
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${source})
    string(MAKE_C_IDENTIFIER ${name} name)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/aarch64_${name}.o)
    add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d VERBATIM
      COMMAND ${CMAKE_C_COMPILER_LAUNCHER} ${AARCH64_CC} -std=c11 -O2 -ffp-contract=off -fno-math-errno -D_GNU_SOURCE
        -Wall -Wextra -I${PROJECT_SOURCE_DIR}/include -I${src} -idirafter ${XXHASH_INCLUDE_DIR}
        -MD -MT ${object} -MF ${object}.d -c ${source} -o ${object}
        "$<$<STREQUAL:${name},tests_random_answers_c>:-DTEST_VECTORS=\"${PROJECT_SOURCE_DIR}/tests/vectors\">"
      COMMAND_EXPAND_LISTS)
    list(APPEND objects ${object})
  endforeach()
  set(program ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/random_kernels_aarch64)
  add_custom_command(OUTPUT ${program} DEPENDS ${objects} COMMAND ${AARCH64_CC} -static ${objects} -lm -o ${program})
  add_custom_target(random_aarch64 DEPENDS ${program})
  add_dependencies(random_kernels random_aarch64)
  target_compile_definitions(random_kernels PRIVATE "EMULATED_NEON=\"'${QEMU_AARCH64}' '${program}'\"")
endif()
