rw_require(libxxhash libxxhash-dev)
rw_require(jansson libjansson-dev)
set(kernels kernels/avx2.c kernels/avx512.c kernels/neon.c)
rw_room(random SOURCES
  batch.c draw.c fill.c key.c legacy.c random.c shard_key.c stream_json.c stream_names.c streams.c view.c
  kernels/portable.c kernels/scalar.c ${kernels}
  MODULES jansson)

# On x86, GCC emits each polynomial as one long chain unless it is told to interleave the independent ones.
if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
  set_property(SOURCE ${kernels} APPEND PROPERTY COMPILE_OPTIONS -fschedule-insns -fsched-pressure)
endif()
