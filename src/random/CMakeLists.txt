rw_require(libxxhash libxxhash-dev)
rw_require(jansson libjansson-dev)
rw_module(random SOURCES
  batch.c draw.c fill.c key.c legacy.c random.c shard_key.c stream_json.c stream_names.c streams.c view.c
  kernels/portable.c kernels/scalar.c kernels/avx2.c kernels/avx512.c kernels/neon.c
  PACKAGES jansson)
target_sources(rw_random PRIVATE cuda/fill.c)
rw_cuda_kernels(random cuda/kernels.cu)
