add_library(run_toy STATIC toy.c)
target_link_libraries(run_toy PUBLIC rw_testing)
# A plan gives its first few fields by position.
target_compile_options(run_toy PUBLIC -Wno-missing-field-initializers)
foreach(test run_async_save run_resume run_stop run_trace run_handle run_watchdog)
  target_link_libraries(${test} PRIVATE run_toy)
endforeach()
target_link_options(run_async_save PRIVATE LINKER:--wrap=open64)
