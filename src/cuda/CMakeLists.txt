rw_module(cuda SOURCES driver.c launch.c memory.c scope.c)
if(rw_cuda_kernels)
  target_compile_definitions(rw_cuda PRIVATE RWI_CUDA_KERNELS="${rw_cuda_kernels}")
endif()
