target_sources(comm_tree_sum PRIVATE sum_check.c)

add_executable(comm_scenario scenario.c sum_check.c)
target_link_libraries(comm_scenario PRIVATE rw_testing)
