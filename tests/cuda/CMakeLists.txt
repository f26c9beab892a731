# tests/lib/cuda/libcuda.so.1. A program that links to it also gets it when the library asks for the driver.
add_library(cuda_double SHARED double/contexts.c double/memory.c double/modules.c double/simulator.c double/streams.c)
target_include_directories(cuda_double PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(cuda_double PRIVATE TOOLKIT_MAJOR=${rw_cuda_major})
target_compile_options(cuda_double PRIVATE -fno-strict-aliasing)
target_link_libraries(cuda_double PRIVATE Threads::Threads m)
set_target_properties(cuda_double PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/cuda)

foreach(test cuda_driver cuda_launch cuda_services cuda_without_kernels)
  target_link_libraries(${test} PRIVATE cuda_double)
endforeach()

if(RW_NVCC)
  file(REAL_PATH ${RW_NVCC} nvcc)
  cmake_path(GET nvcc PARENT_PATH folder)
  set(hints ${folder}/.. ${folder}/../targets/${CMAKE_SYSTEM_PROCESSOR}-linux)
  find_path(RW_CUDA_INCLUDE_DIR cuda.h HINTS ${hints} PATH_SUFFIXES include)
  find_file(RW_CUDA_STUB libcuda.so HINTS ${hints} PATH_SUFFIXES lib/stubs lib64/stubs NO_DEFAULT_PATH)
endif()
if(RW_CUDA_INCLUDE_DIR)
  target_include_directories(cuda_header SYSTEM PRIVATE ${RW_CUDA_INCLUDE_DIR})
  target_compile_definitions(cuda_header PRIVATE HAVE_CUDA_H)
endif()
if(RW_CUDA_STUB)
  target_compile_definitions(cuda_driver PRIVATE TOOLKIT_STUB="${RW_CUDA_STUB}")
endif()
if(rw_cuda_kernels)
  add_test(NAME cuda_check_on_the_double COMMAND rankwise-gpu-check --quick)
  set_tests_properties(cuda_check_on_the_double PROPERTIES
    ENVIRONMENT RANKWISE_CUDA_DRIVER=${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/cuda/libcuda.so.1)
endif()

# For test_compiled.py, which compiles with the build's own flags.
string(JOIN "\n" nvcc_command ${RW_NVCC} ${rw_nvcc_flags})
file(WRITE ${rw_cuda_folder}/nvcc-command.txt "${nvcc_command}")
