# Compiles kernel sources with nvcc, if there is one, and embeds the results. Nothing links to CUDA.
set(RW_CUDA AUTO CACHE STRING "Build the GPU kernels: ON, OFF, or AUTO for whenever nvcc is found and works")
set(RW_CUDA_ARCHITECTURES "75;80;90;100" CACHE STRING "GPUs that get machine code; the others compile PTX")

# -fmad=false also marks each add and multiply as rounded, which stops the driver's compiler from fusing them.
set(rw_nvcc_flags -std=c++17 -fmad=false -ftz=false -prec-div=true -prec-sqrt=true
  -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src)
set(rw_cuda_folder ${PROJECT_BINARY_DIR}/cuda)
set(rw_lower_ptx ${CMAKE_CURRENT_LIST_DIR}/LowerPtx.cmake)
set(rw_cuda_kernels "")
set(rw_cuda_major 0)

# Sets rw_cuda_trouble, or else rw_cuda_major and rw_cuda_architectures.
function(rw_examine_nvcc)
  find_program(RW_NVCC nvcc HINTS $ENV{CUDA_HOME}/bin PATHS /usr/local/cuda/bin)
  if(NOT RW_NVCC)
    set(rw_cuda_trouble "nvcc is not on PATH" PARENT_SCOPE)
    return()
  endif()
  file(REAL_PATH ${RW_NVCC} real)
  cmake_path(GET real PARENT_PATH folder)
  find_program(RW_PTXAS ptxas HINTS ${folder})
  if(NOT RW_NVCC_WORKS STREQUAL RW_NVCC)
    # Toolkits refuse host compilers that are newer than they are, and 128-bit integers need CUDA 11.5.
    file(WRITE ${rw_cuda_folder}/probe.cu "__global__ void probe(unsigned __int128 *x) { *x *= *x; }\n")
    execute_process(COMMAND ${RW_NVCC} ${rw_nvcc_flags} -ptx -arch=compute_80 probe.cu
      WORKING_DIRECTORY ${rw_cuda_folder} RESULT_VARIABLE failed OUTPUT_VARIABLE said ERROR_VARIABLE said)
    if(failed OR NOT RW_PTXAS)
      set(rw_cuda_trouble "${RW_NVCC} cannot compile them, or has no ptxas beside it: ${said}" PARENT_SCOPE)
      return()
    endif()
    set(RW_NVCC_WORKS ${RW_NVCC} CACHE INTERNAL "")
  endif()
  execute_process(COMMAND ${RW_NVCC} --version OUTPUT_VARIABLE version)
  string(REGEX MATCH "release ([0-9]+)" version "${version}")
  set(rw_cuda_major ${CMAKE_MATCH_1} PARENT_SCOPE)
  execute_process(COMMAND ${RW_NVCC} --list-gpu-code OUTPUT_VARIABLE known)
  set(architectures "")
  foreach(architecture IN LISTS RW_CUDA_ARCHITECTURES)
    if(known MATCHES "sm_${architecture}(\n|$)" AND architecture GREATER_EQUAL 70)
      list(APPEND architectures ${architecture})
    else()
      message(STATUS "No machine code for sm_${architecture}: this nvcc or the kernels do not support it")
    endif()
  endforeach()
  list(SORT architectures COMPARE NATURAL ORDER DESCENDING)
  set(rw_cuda_architectures ${architectures} PARENT_SCOPE)
endfunction()

if(RW_CUDA)
  rw_examine_nvcc()
  if(NOT rw_cuda_trouble)
    list(TRANSFORM rw_cuda_architectures PREPEND sm_ OUTPUT_VARIABLE rw_cuda_kernels)
    list(APPEND rw_cuda_kernels compute_80 compute_70)
    list(JOIN rw_cuda_kernels " " rw_cuda_kernels)
  elseif(NOT RW_CUDA STREQUAL AUTO)
    message(FATAL_ERROR "RW_CUDA asks for the GPU kernels, but ${rw_cuda_trouble}")
  elseif(RW_NVCC)
    message(WARNING "Building without GPU kernels: ${rw_cuda_trouble}")
  endif()
endif()

# rw_embed_image(FILE IS_PTX CAPABILITY OLDEST_DRIVER): for rw_cuda_kernels(), whose variables it extends.
macro(rw_embed_image file is_ptx capability oldest_driver)
  list(LENGTH images number)
  list(APPEND images ${file})
  set(symbol rwi_${module}_image_${number})
  string(APPEND text "__asm__(\".pushsection .rodata\\n.balign 64\\n.globl ${symbol}\\n.hidden ${symbol}\\n"
    "${symbol}: .incbin \\\"${file}\\\"\\n.byte 0\\n.popsection\");\n"
    "extern const unsigned char ${symbol}[] __attribute__((visibility(\"hidden\")));\n")
  string(APPEND entries "{${symbol}, ${is_ptx}, ${capability}, ${oldest_driver}}, ")
endmacro()

# rw_cuda_kernels(MODULE SOURCE): gives the module rwi_MODULE_images, a list of rwi_image that may be empty.
function(rw_cuda_kernels module source)
  set(stem ${rw_cuda_folder}/${module})
  set(images "")
  set(entries "")
  set(text "#include \"cuda/launch.h\"\n")
  if(rw_cuda_kernels)
    foreach(architecture IN LISTS rw_cuda_architectures)
      set(ptx ${stem}.compute_80.ptx)
      if(architecture LESS 80)
        set(ptx ${stem}.compute_70.ptx)
      endif()
      set(cubin ${stem}.sm_${architecture}.cubin)
      # The log has each kernel's registers and spills, for the tests.
      add_custom_command(OUTPUT ${cubin} DEPENDS ${ptx} BYPRODUCTS ${cubin}.log VERBATIM
        COMMAND sh -c "\"$@\" 2>\"$0\" || { cat \"$0\"; exit 1; }" ${cubin}.log
          ${RW_PTXAS} -v --fmad=false -arch=sm_${architecture} ${ptx} -o ${cubin})
      rw_embed_image(${cubin} false ${architecture} ${rw_cuda_major}000)
    endforeach()
    foreach(target 80 70)
      set(ptx ${stem}.compute_${target}.ptx)
      string(REPLACE 70 75 accepted ${target}) # CUDA 13 compiles for nothing older.
      add_custom_command(OUTPUT ${ptx} DEPENDS ${source} ${rw_lower_ptx} DEPFILE ${ptx}.d VERBATIM
        COMMAND ${RW_NVCC} ${rw_nvcc_flags} $<$<BOOL:${RW_WERROR}>:-Werror=all-warnings> -ptx
          -arch=compute_${accepted} -MD -MT ${ptx} -MF ${ptx}.d ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${ptx}
        COMMAND ${CMAKE_COMMAND} -DFILE=${ptx} -DTARGET=${target} -P ${rw_lower_ptx} COMMAND_EXPAND_LISTS)
      rw_embed_image(${ptx} true ${target} 11000)
    endforeach()
  endif()
  file(CONFIGURE OUTPUT ${stem}_images.c CONTENT "${text}const rwi_image rwi_${module}_images[] = {${entries}{0}};\n")
  target_sources(rw_${module} PRIVATE ${stem}_images.c ${images})
  set_property(SOURCE ${stem}_images.c PROPERTY OBJECT_DEPENDS ${images})
endfunction()
