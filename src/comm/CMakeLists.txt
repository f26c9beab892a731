rw_require(libxxhash libxxhash-dev)
rw_module(comm SOURCES
  call.c collectives.c comm.c digest.c digest_fault.c digest_ranks.c plugin.c rank_list.c tree.c tree_exchange.c tree_memory.c tree_stages.c tree_sum.c
  kernels/avx2.c kernels/portable.c)
target_include_directories(rw_comm SYSTEM PRIVATE ${libxxhash_INCLUDE_DIRS})
target_compile_definitions(rw_comm PRIVATE XXH_INLINE_ALL RW_LIBDIR="${CMAKE_INSTALL_LIBDIR}")
target_compile_options(rw_comm PRIVATE -fopenmp-simd)
target_sources(rw_comm PRIVATE cuda/digest.c cuda/digest_ranks.c)
rw_cuda_kernels(comm cuda/kernels.cu)
# Clang warns of a loop that it could not vectorise, as it cannot under a sanitizer.
target_compile_options(rw_comm PRIVATE $<$<C_COMPILER_ID:Clang>:-Wno-pass-failed>)
