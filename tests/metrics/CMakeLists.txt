# A clock that the test moves, so that every time is exact.
target_link_options(metrics_timers PRIVATE LINKER:--wrap=clock_gettime)
