# The functions that the folders' own CMakeLists.txt files are written in.

# rw_add_subdirectories(PARENT): adds each folder of PARENT that has a CMakeLists.txt.
function(rw_add_subdirectories parent)
  file(GLOB lists CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${parent}/*/CMakeLists.txt)
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    cmake_path(NORMAL_PATH folder)
    add_subdirectory(${folder})
  endforeach()
endfunction()

# rw_select_kernels(OUT SOURCES...): a file named *avx2.c, *avx512.c or *neon.c gets that instruction
# set's flags, and is left out on other architectures.
function(rw_select_kernels out)
  set(sources ${ARGN})
  if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    list(FILTER sources EXCLUDE REGEX "(avx2|avx512)\\.c$")
  endif()
  if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    list(FILTER sources EXCLUDE REGEX "neon\\.c$")
  endif()
  set(avx2 -mavx2 -mfma -mf16c -mbmi -mbmi2)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  foreach(source IN LISTS sources)
    if(source MATCHES "(avx2|avx512)\\.c$")
      set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS ${${CMAKE_MATCH_1}})
    endif()
  endforeach()
  set(${out} ${sources} PARENT_SCOPE)
endfunction()

# rw_module(NAME SOURCES ... [PACKAGES ...]): one folder of src/, and the pkg-config packages that it links.
function(rw_module name)
  cmake_parse_arguments(given "" "" "SOURCES;PACKAGES" ${ARGN})
  rw_select_kernels(sources ${given_SOURCES})
  add_library(rw_${name} OBJECT ${sources})
  target_include_directories(rw_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(rw_${name} PRIVATE -Wpedantic -Wconversion)
  foreach(package IN LISTS given_PACKAGES)
    target_link_libraries(rw_${name} PRIVATE PkgConfig::${package})
  endforeach()
  set_property(GLOBAL APPEND PROPERTY RW_OBJECTS $<TARGET_OBJECTS:rw_${name}>)
  set_property(GLOBAL APPEND PROPERTY RW_MODULES ${given_PACKAGES})
endfunction()

# rw_registry(TARGET FOLDER HEADER): compiles FOLDER/*.c into TARGET, and writes HEADER with a line
# "ENTRY(name)" for each, so that adding a command, a benchmark or a binding is adding one file.
function(rw_registry target folder header)
  file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/*.c)
  set(entries "")
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    string(APPEND entries "ENTRY(${name})\n")
  endforeach()
  file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/${header} CONTENT "${entries}")
  target_sources(${target} PRIVATE ${sources})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_BINARY_DIR})
endfunction()
