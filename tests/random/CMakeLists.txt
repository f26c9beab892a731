target_sources(random_kernels PRIVATE layouts.c)

if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  return()
endif()

find_path(SIMDE_INCLUDE_DIR simde/x86/avx512.h)
if(SIMDE_INCLUDE_DIR)
  rw_select_kernels(stand_in avx512_on_avx2.c)
  add_library(random_simde OBJECT ${stand_in})
  target_include_directories(random_simde PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  # Optimising 64-byte vectors for a CPU that has none takes minutes.
  target_compile_options(random_simde PRIVATE -O0 -Wno-psabi -fno-sanitize=all)
  target_link_libraries(random_kernels PRIVATE random_simde)
  target_compile_definitions(random_kernels PRIVATE HAVE_SIMDE)
endif()

find_program(AARCH64_CC aarch64-linux-gnu-gcc)
find_program(QEMU_AARCH64 NAMES qemu-aarch64 qemu-aarch64-static)
find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(AARCH64_CC AND QEMU_AARCH64)
  set(src ${PROJECT_SOURCE_DIR}/src)
  file(GLOB sources CONFIGURE_DEPENDS ${src}/base/*.c ${src}/mesh/*.c ${src}/random/*.c ${src}/random/kernels/*.c)
  file(GLOB headers ${src}/base/*.h ${src}/mesh/*.h ${src}/random/*.h ${src}/random/kernels/*.h)
  list(FILTER sources EXCLUDE REGEX "/(avx|stream)[^/]*$")
  list(APPEND sources ${CMAKE_CURRENT_SOURCE_DIR}/layouts.c ${CMAKE_CURRENT_SOURCE_DIR}/emulated_main.c)
  set(program ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/random_kernels_aarch64)
  add_custom_command(OUTPUT ${program} DEPENDS ${sources} ${headers}
    COMMAND ${AARCH64_CC} -std=c11 -O2 -ffp-contract=off -fno-math-errno -D_GNU_SOURCE -Wall -Wextra -static
      -I${PROJECT_SOURCE_DIR}/include -I${src} -idirafter ${XXHASH_INCLUDE_DIR} ${sources} -lm -o ${program})
  add_custom_target(random_aarch64 DEPENDS ${program})
  add_dependencies(random_kernels random_aarch64)
  target_compile_definitions(random_kernels PRIVATE "EMULATED_NEON=\"'${QEMU_AARCH64}' '${program}'\"")
endif()
