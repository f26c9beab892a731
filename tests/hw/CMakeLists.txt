# rw_fake_nvml(FOLDER AGE): tests/lib/FOLDER/libnvidia-ml.so.1. An older one has fewer functions.
function(rw_fake_nvml folder age)
  add_library(fake_${folder} MODULE fake_nvml.c)
  target_compile_definitions(fake_${folder} PRIVATE AGE=${age})
  target_compile_options(fake_${folder} PRIVATE -Wno-missing-prototypes)
  set_target_properties(fake_${folder} PROPERTIES
    OUTPUT_NAME nvidia-ml SUFFIX .so.1 C_VISIBILITY_PRESET default
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${folder})
  add_dependencies(hw_gpus fake_${folder})
endfunction()
rw_fake_nvml(nvml 0)
rw_fake_nvml(nvml_old 1)
rw_fake_nvml(nvml_ancient 2)
target_compile_definitions(hw_gpus PRIVATE TEST_LIB="${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
target_compile_definitions(hw_plan PRIVATE TWO_SOCKETS="${CMAKE_CURRENT_SOURCE_DIR}/two-sockets.xml")

add_executable(forbid forbid.c)

# NVIDIA's header may come from a CUDA toolkit, from conda's cuda-nvml-dev or from pip's nvidia-nvml-dev-cu12.
if(Python_EXECUTABLE)
  cmake_path(GET Python_EXECUTABLE PARENT_PATH python_folder)
  file(GLOB pip_folders ${python_folder}/../lib/python*/site-packages/nvidia/*/include)
endif()
find_path(RW_NVML_INCLUDE_DIR nvml.h
  HINTS $ENV{CUDA_HOME}/include /usr/local/cuda/include
        $ENV{CONDA_PREFIX}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include ${pip_folders})
if(RW_NVML_INCLUDE_DIR)
  target_include_directories(hw_nvml_header SYSTEM PRIVATE ${RW_NVML_INCLUDE_DIR})
  target_compile_definitions(hw_nvml_header PRIVATE HAVE_NVML_H)
endif()

target_link_options(hw_memory PRIVATE LINKER:--wrap=calloc,--wrap=realloc)
target_compile_definitions(hw_memory PRIVATE
  TEST_LIB="${CMAKE_LIBRARY_OUTPUT_DIRECTORY}" TWO_SOCKETS="${CMAKE_CURRENT_SOURCE_DIR}/two-sockets.xml")
add_dependencies(hw_memory fake_nvml)
