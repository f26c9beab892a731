# Preloaded into any program to fail its file operations; faults.py drives it.
add_library(file_faults MODULE file_faults.c)

add_executable(checkpoint-job job.c)
target_link_libraries(checkpoint-job PRIVATE rw_testing)
add_dependencies(checkpoint-job file_faults)

target_link_options(checkpoint_memory PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=fsync)
target_link_options(checkpoint_growth PRIVATE
  LINKER:--wrap=open64,--wrap=stat64,--wrap=lstat64,--wrap=access,--wrap=readdir64,--wrap=fsync)
