# A clock that the test moves, so that every time is exact.
target_link_options(metrics_timers PRIVATE LINKER:--wrap=clock_gettime)
# Clang does not define gcc's macro for this.
if(RW_SANITIZE MATCHES "thread" AND CMAKE_C_COMPILER_ID STREQUAL "Clang")
  target_compile_definitions(metrics_steady_state PRIVATE __SANITIZE_THREAD__=1)
endif()
